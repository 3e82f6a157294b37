// TensorFlow.js on a workload that web.py describes.

async function useBackend(name) {
  tf.enableProdMode();
  return tf.setBackend(name).catch(() => false);
}

async function timeTraining(work) {
  const dense = ([inputs, units, activation]) => tf.layers.dense({ inputShape: [inputs], units, activation });
  const model = tf.sequential({ layers: work.layers.map(dense) });
  model.setWeights(work.weights.map((values) => tf.tensor(values)));
  const isClassifier = work.loss === "cross_entropy";
  const x = tf.tensor(work.x);
  const y = isClassifier ? tf.oneHot(work.y, work.layers.at(-1)[1]).toFloat() : tf.tensor(work.y);
  const loss = isClassifier ? tf.losses.softmaxCrossEntropy : tf.losses.meanSquaredError;
  const optimizer = work.optimizer === "Adam" ? tf.train.adam(work.lr, 0.9, 0.999, 1e-8) : tf.train.sgd(work.lr);

  async function fit() {
    model.compile({ optimizer, loss: isClassifier ? loss : "meanSquaredError" });
    return (await model.fit(x, y, { epochs: work.epochs, batchSize: work.batch, yieldEvery: "never" })).history.loss;
  }

  // Plain ops with none of the layers' checks, and no value is read back before the end.
  async function loop() {
    const variables = work.weights.map((values) => tf.variable(tf.tensor(values)));
    const layer = (a, [, , activation], i) => {
      const [b, bias] = variables.slice(2 * i);
      return tf.fused.matMul({ a, b, bias, activation });
    };
    const lossOf = isClassifier
      ? (targets, logits) => tf.logSoftmax(logits).mul(targets).sum().mul(-1 / work.batch)
      : (targets, outputs) => tf.squaredDifference(outputs, targets).mean();
    const epoch = () => {
      const order = tf.tensor1d(new Int32Array(tf.util.createShuffledIndices(work.x.length)), "int32");
      const [xs, ys] = [x, y].map((rows) => tf.split(rows.gather(order), work.x.length / work.batch));
      const step = (batch, i) => optimizer.minimize(() => lossOf(ys[i], work.layers.reduce(layer, batch)), true, variables);
      return tf.stack(xs.map(step)).mean();
    };
    return tf.stack(Array.from({ length: work.epochs }, () => tf.tidy(epoch))).array();
  }

  const start = performance.now();
  const losses = await { fit, loop }[work.form]();
  return { seconds: (performance.now() - start) / 1000, losses };
}
