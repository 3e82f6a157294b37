// How training has gone, in a sentence.

const ADVICE = "Try a lower learning rate, and restart.";

// Whether rows that differ all get one answer, as they do once a layer's units are dead or saturated.
function givesOneAnswer(machine, prediction, rows) {
  const isConstant = (lists) => lists.every((list) => list?.every((x, i) => Math.abs(x - lists[0][i]) <= 1e-6 * Math.abs(x)));
  return !isConstant(rows) && isConstant(rows.map((row) => predict(machine, prediction, row)?.scores));
}

// Returns {text, isFault}. A loss that explodes often stays finite and sinks again, so NaN is not the only sign.
// `isDead` is costly, and is asked only at the end.
function outcomeOf({ state, done, seconds, history }, startingLoss, isDead) {
  const [fault, plain] = [(text) => ({ text, isFault: true }), (text) => ({ text, isFault: false })];
  if (state === "failed") {
    const cause = "the loss or a weight became NaN or infinite, or a value failed one of the model's checks";
    return fault(`Training diverged in epoch ${done + 1}: ${cause}. ${ADVICE}`);
  }
  const [start, last] = [startingLoss ?? history.loss[0], history.loss.at(-1)];
  const risen = (loss) => (loss - start) / Math.abs(start < 0 ? Math.min(start, -1) : start); // a loss may be negative
  const [from, to] = [start, last].map((loss) => compact(loss ?? 0, 3));
  if (state !== "finished") {
    const pause = state === "paused" ? "Paused. " : "";
    return risen(last) > 10 ? fault(`${pause}The loss has diverged, from ${from} to ${to}. ${ADVICE}`) : plain(pause.trim());
  }
  const peak = history.loss.reduce((a, b) => Math.max(a, b));
  const hasPeak = risen(peak) > 2 && peak > last;
  const course = `loss went from ${from} to ${to}${hasPeak ? `, by way of ${compact(peak, 3)}` : ""}`;
  const death = isDead() ? ", and the model gives one answer for all rows" : "";
  if (risen(last) > 1 || (death && risen(peak) > 2)) return fault(`Training diverged: the ${course}${death}. ${ADVICE}`);
  if (death) return fault(`Training failed to learn: the ${course}${death}. ${ADVICE}`);
  return plain(`Finished, after ${brief(seconds, 2)} s of computing. The ${course}.`);
}
