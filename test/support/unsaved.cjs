// Loaded into a test's Azurite, which would otherwise stall every five seconds to write out its
// whole table. Its in-memory mode is no way out, since that freezes under load.
const { createRequire } = process.getBuiltinModule("node:module");

createRequire(process.argv[1])("lokijs").prototype.autosaveEnable = () => {};
