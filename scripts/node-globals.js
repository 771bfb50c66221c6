// Node's globals that Jest's jsdom environment hides. The build points the library, and the
// packages bundled with it, at these.
const builtin = (name) => process.getBuiltinModule(name);

export const TextEncoder = globalThis.TextEncoder ?? builtin("node:util").TextEncoder;
export const TextDecoder = globalThis.TextDecoder ?? builtin("node:util").TextDecoder;
export const structuredClone = (value) =>
  globalThis.structuredClone?.(value) ??
  builtin("node:v8").deserialize(builtin("node:v8").serialize(value));
