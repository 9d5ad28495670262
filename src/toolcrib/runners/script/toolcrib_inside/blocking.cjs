// Node queues what a pipe cannot take at once, and drops the queue when a script calls process.exit().
for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);
