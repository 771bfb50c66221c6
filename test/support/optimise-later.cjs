// The tests and `.ci/run` load this into every Node process. Node 20 sends a function to its
// optimising compiler so early that a process which lives for seconds spends more on compiling than
// it wins back. Later versions have a cheaper compiler for that stage, and lack the flag.
if (process.versions.node.startsWith("20.")) {
  process.getBuiltinModule("node:v8").setFlagsFromString("--interrupt-budget=1000000");
}
