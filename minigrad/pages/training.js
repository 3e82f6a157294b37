// The loop over an epoch's compiled steps, in slices that are short enough to keep the page responsive.

class Training {
  static SLICE_MS = 12;
  // Slow motion stretches a run that would be shorter than this, in frames within these limits.
  static SLOW_RUN_MS = 5000;
  static LEAST_FRAME_MS = 40;
  static MOST_FRAME_MS = 200;

  slow = false;
  #frame; // the epoch that ends the present frame, and the time before which the next may not begin
  #machine;
  #described;
  #afterSlice;
  #steps;
  #rate;
  #isDue = false;
  #channel = new MessageChannel(); // unlike a timer, it has no least delay and goes on in a hidden tab

  constructor(machine, described, afterSlice) {
    [this.#machine, this.#described, this.#afterSlice] = [machine, described, afterSlice];
    this.epochs = described.epochs;
    this.#channel.port1.onmessage = () => this.#slice();
    [this.#rate] = machine.read(described.rate);
  }

  get rate() {
    return this.#rate;
  }

  set rate(rate) {
    this.#rate = rate;
    this.#machine.write(this.#described.rate, [rate]);
  }

  restart() {
    this.#machine.reset();
    this.rate = this.#rate;
    this.history = Object.fromEntries(this.#described.names.map((name) => [name, []]));
    [this.done, this.seconds, this.#steps] = [0, 0, this.#allSteps()];
    this.#frame = { epoch: 0, time: 0 };
    this.#enter("running");
  }

  toggle() {
    this.#enter({ running: "paused", paused: "running" }[this.state] ?? this.state);
  }

  // Whether slow motion is holding the next epoch back. Timers are slow in a hidden tab, where no one watches.
  get isWaiting() {
    return this.slow && !document.hidden && this.done >= this.#frame.epoch && performance.now() < this.#frame.time;
  }

  #nextFrame(now) {
    const epochMs = Math.min(Training.SLOW_RUN_MS / this.epochs, Training.MOST_FRAME_MS);
    const epochs = Math.ceil(Training.LEAST_FRAME_MS / epochMs);
    return { epoch: this.done + epochs, time: now + epochs * epochMs };
  }

  // The state is "running", "paused", "finished" or "failed".
  #enter(state) {
    this.state = state;
    this.#afterSlice();
    if (state !== "running" || this.#isDue) return;
    this.#isDue = true;
    if (this.isWaiting) setTimeout(() => this.#slice(), this.#frame.time - performance.now());
    else this.#channel.port2.postMessage(null);
  }

  #slice() {
    this.#isDue = false;
    if (this.state !== "running") return;
    const start = performance.now();
    if (this.done >= this.#frame.epoch) this.#frame = this.#nextFrame(start);
    const last = this.slow ? this.#frame.epoch : Infinity;
    let step;
    do step = this.#steps.next();
    while (!step.done && this.done < last && performance.now() - start < Training.SLICE_MS);
    this.seconds += (performance.now() - start) / 1000;
    this.#enter(step.done ? step.value : "running");
  }

  // Yields before each step, and returns the state at the end.
  *#allSteps() {
    const [machine, { plan, log, names, weights }] = [this.#machine, this.#described];
    while (this.done < this.epochs) {
      for (const { step, times } of plan) {
        for (let i = 0; i < times; i++) {
          yield;
          if (!machine.run(step)) return "failed";
        }
      }
      // A bad update shows in the next step's loss, but the last step has no next.
      const isLast = this.done + 1 === this.epochs;
      if (isLast && !weights.every((weight) => machine.read(weight).every(Number.isFinite))) return "failed";
      const row = (this.done++ * names.length) % log.size; // the log is a ring
      machine.read(log, row, row + names.length).forEach((value, i) => this.history[names[i]].push(value));
    }
    return "finished";
  }
}
