/** The reader's own code, which the recipes import. Each call goes to the server of the test. */
import { AsyncLocalStorage } from "node:async_hooks";
import type { HttpRequest } from "@azure/functions";
import { PermanentError } from "quayside";

/** An error that starts with "Refused" is permanent. */
function service<Args extends unknown[], Result = void>(name: string) {
  return async (...args: Args): Promise<Result> => {
    const response = await fetch(`${process.env.RECIPE_SERVICES}/${name}`, {
      method: "POST",
      body: JSON.stringify(args.filter((arg) => !(arg instanceof AbortSignal))),
      signal: args.find((arg) => arg instanceof AbortSignal),
    });
    const { value, error } = (await response.json()) as { value: Result; error?: string };
    if (error) throw error.startsWith("Refused") ? new PermanentError(error) : new Error(error);
    return value;
  };
}

type Contact = { email: string; name: string };
export const saveContact = service<[Contact, key: string]>("saveContact");
export const sendMail = service<[{ to: string; text: string }, key: string]>("sendMail");

type Reading = { id: string; sensor: string; value: number };
export const insertReadings = service<[Reading[], AbortSignal]>("insertReadings");

export const buildReport = service<[tenant: string, month: string, AbortSignal], string>(
  "buildReport",
);

type Trip = { id: string; cents: number };
export const charge = service<[Trip, key: string], string>("charge");
export const refund = service<[chargeId: string, key: string]>("refund");
export const book = service<[what: string, trip: string, key: string], string>("book");
export const cancelBooking = service<[booking: string, key: string]>("cancelBooking");

export const writeAnswer = service<[transcript: string[]], string>("writeAnswer");
export const postAnswer = service<[chat: string, text: string, key: string]>("postAnswer");

type Document = { id: string; text: string };
export const loadDocument = service<[id: string], Document | undefined>("loadDocument");
export const writeToIndex = service<[Document]>("writeToIndex");
export const removeFromIndex = service<[id: string]>("removeFromIndex");

export const listFiles = service<[user: string], string[]>("listFiles");
export const copyFile = service<[user: string, file: string, AbortSignal]>("copyFile");
const userOf = service<[cookie: string | null], string | undefined>("userOf");
export const signedInUser = (request: HttpRequest) => userOf(request.headers.get("cookie"));

export const issueInvoice = service<[order: string], string>("issueInvoice");
export const sendReceipt = service<[invoice: string, key: string]>("sendReceipt");

export type Connection = { id: number; release: () => Promise<void> };
export const pool = {
  async connect(): Promise<Connection> {
    const id = await service<[], number>("connect")();
    return { id, release: () => service<[id: number]>("release")(id) };
  },
};

const tags = new AsyncLocalStorage<object>();
export const reporter = {
  withScope: <T>(scope: object, work: () => T): T => tags.run(scope, work),
  capture: (error: unknown) =>
    service<[string, object?]>("capture")(String(error), tags.getStore()),
};
