import Module from "node:module";
import type {
  FunctionMetadata,
  InvocationRequest,
  InvocationResponse,
  LogLevel,
} from "./protocol.js";

type Handler = (...args: unknown[]) => unknown;
type Hook = (context: object) => unknown;
type HookName = "appStart" | "appTerminate" | "preInvocation" | "postInvocation" | "log";
type Log = (level: LogLevel, category: "user" | "system", message: string) => void;

interface InvocationModel {
  getArguments(): Promise<{ context: unknown; inputs: unknown[] }>;
  invokeFunction(context: unknown, inputs: unknown[], handler: Handler): Promise<unknown>;
  getResponse(context: unknown, result: unknown): Promise<InvocationResponse>;
}

interface ProgrammingModel {
  getInvocationModel(context: object): InvocationModel;
  getCapabilities?(defaults: Record<string, string>): Promise<Record<string, string>>;
}

/** The worker's half of `@azure/functions-core`, the module the library registers itself with. */
export class Core {
  readonly #functions = new Map<string, { metadata: FunctionMetadata; handler: Handler }>();
  readonly #hooks: Record<HookName, Hook[]> = {
    appStart: [],
    appTerminate: [],
    preInvocation: [],
    postInvocation: [],
    log: [],
  };
  readonly #appHookData = {};
  readonly #write: (level: LogLevel, message: string, name?: string) => void;
  #model?: ProgrammingModel;
  #started = false;

  constructor(write: (level: LogLevel, message: string, name?: string) => void) {
    this.#write = write;
  }

  get functions(): FunctionMetadata[] {
    return [...this.#functions.values()].map(({ metadata }) => metadata);
  }

  /** Must run before the app loads: the library remembers a failed lookup and registers nothing. */
  install(): void {
    const api = {
      setProgrammingModel: (model: ProgrammingModel) => void (this.#model = model),
      getProgrammingModel: () => this.#model,
      registerFunction: this.#registerFunction.bind(this),
      registerHook: this.#registerHook.bind(this),
      log: ((level, category, message) => this.#log({ level, category, message })) satisfies Log,
    };
    // eslint-disable-next-line @typescript-eslint/unbound-method -- called below with its `this`
    const original = Module.prototype.require;
    Module.prototype.require = function (this: Module, id: string): unknown {
      return id === "@azure/functions-core" ? api : original.call(this, id);
    };
  }

  async runAppHooks(name: "appStart" | "appTerminate"): Promise<void> {
    const data = this.#appHookData;
    await this.#runHooks(name, { hookData: data, appHookData: data });
  }

  /** Ends registration, and returns what the library asks of the host. */
  async capabilities(): Promise<Record<string, string>> {
    this.#started = true;
    return (await this.#model?.getCapabilities?.({})) ?? {};
  }

  async invoke(id: string, name: string, request: InvocationRequest): Promise<InvocationResponse> {
    const registered = this.#functions.get(name);
    if (!registered || !this.#model) throw new Error(`The app no longer has a function "${name}".`);

    const shared = {
      hookData: {},
      appHookData: this.#appHookData,
      invocationContext: undefined as unknown,
    };
    const invocation = {
      invocationId: id,
      request,
      metadata: registered.metadata,
      state: undefined as string | undefined,
      log: ((level, category, message) =>
        this.#log({ ...shared, level, category, message }, name)) satisfies Log,
    };
    const model = this.#model.getInvocationModel(invocation);
    const { context, inputs } = await model.getArguments();
    shared.invocationContext = context;

    const inStage = async <T>(state: string, work: () => Promise<T>): Promise<T> => {
      invocation.state = state;
      return work().finally(() => (invocation.state = undefined));
    };

    const pre = { ...shared, inputs, functionCallback: registered.handler };
    await inStage("preInvocationHooks", () => this.#runHooks("preInvocation", pre));

    const post = { ...shared, inputs: pre.inputs, result: null as unknown, error: null as unknown };
    try {
      post.result = await inStage("invocation", () =>
        model.invokeFunction(context, pre.inputs, pre.functionCallback),
      );
    } catch (error) {
      post.error = error;
    }
    await inStage("postInvocationHooks", () => this.#runHooks("postInvocation", post));

    // As in Azure's worker, throwing null or undefined counts as success.
    if (post.error !== null && post.error !== undefined) throw post.error as Error;
    return model.getResponse(context, post.result);
  }

  #registerFunction(metadata: FunctionMetadata, handler: Handler): { dispose(): void } {
    const { name } = metadata;
    if (this.#started) throw new Error(`Function "${name}" was registered after start-up.`);
    if (this.#functions.has(name)) throw new Error(`Function "${name}" is registered twice.`);
    this.#functions.set(name, { metadata, handler });
    return { dispose: () => void this.#functions.delete(name) };
  }

  #registerHook(name: HookName, hook: Hook): { dispose(): void } {
    if (!Object.hasOwn(this.#hooks, name)) throw new RangeError(`Unknown hook "${name}".`);
    this.#hooks[name] = [...this.#hooks[name], hook];
    return {
      dispose: () => void (this.#hooks[name] = this.#hooks[name].filter((h) => h !== hook)),
    };
  }

  async #runHooks(name: HookName, context: object): Promise<void> {
    for (const hook of this.#hooks[name]) await hook(context);
  }

  #log(entry: { level: LogLevel; category: string; message: string }, name?: string): void {
    const context = { hookData: {}, appHookData: this.#appHookData, ...entry };
    for (const hook of this.#hooks.log) hook(context);
    if (entry.category === "system" && ["trace", "debug", "information"].includes(entry.level)) {
      return;
    }
    this.#write(context.level, context.message, name);
  }
}
