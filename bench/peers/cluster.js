// Node's cluster module, with a rolling restart on SIGHUP. Arguments: the port, the worker count.
const cluster = require("node:cluster");
const { once } = require("node:events");

const [port, workers] = process.argv.slice(2).map(Number);

function start() {
  const worker = cluster.fork();
  const exited = once(worker, "exit").then(() => false);
  return Promise.race([once(worker, "listening").then(() => true), exited]);
}

// An old worker leaves only once its successor listens, and has no deadline.
async function reload() {
  for (const old of Object.values(cluster.workers)) {
    if (old.exitedAfterDisconnect) continue;
    if (!(await start())) return;
    old.disconnect();
  }
}

if (cluster.isPrimary) {
  for (let count = 0; count < workers; count++) start();
  let reloads = Promise.resolve();
  process.on("SIGHUP", () => (reloads = reloads.then(reload)));
} else {
  require("./app.js").listen(port, "127.0.0.1");
}
