import type { PipelinePolicy } from "@azure/core-rest-pipeline";
import { storageSharedKeyCredentialPolicy } from "@azure/storage-common";
import type { QueueClient, QueueServiceClient } from "@azure/storage-queue";
import type { MessageQueue } from "../store.js";
import { ignoring } from "./failure.js";
import { creatingOn, type Link, type SharedKey } from "./link.js";
import { createSender } from "./send.js";
import type { WireRequest } from "./wire.js";

const API_VERSION = "2026-04-06";
const MISSING = "QueueNotFound";
const NO_EXPIRY = -1;
const SERVER_TIMEOUT_SECONDS = 30;

const SEND_HEADERS = { "Content-Type": "application/xml", Accept: "application/xml" };
const XML_START = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>';
const ENTITIES: Record<string, string> = { "&": "&amp;", "<": "&lt;", ">": "&gt;" };

/** The SDK's own method spends most of its time building and parsing XML. A test holds this to what it sends. */
function sendRequest(queue: string, text: string, delaySeconds: number | undefined): WireRequest {
  const escaped = text.replace(/[&<>]/g, (character) => ENTITIES[character] as string);
  return {
    method: "POST",
    path: `/${queue}/messages?visibilitytimeout=${delaySeconds ?? 0}&messagettl=${NO_EXPIRY}&timeout=${SERVER_TIMEOUT_SECONDS}`,
    headers: SEND_HEADERS,
    body: Buffer.from(
      `${XML_START}<QueueMessage><MessageText>${escaped}</MessageText></QueueMessage>`,
    ),
  };
}

function signWith({ account, key }: SharedKey): PipelinePolicy {
  return storageSharedKeyCredentialPolicy({
    accountName: account,
    accountKey: Buffer.from(key, "base64"),
  });
}

/** Most instances only send, and so never load the SDK. */
async function openService({ url, sharedKey, token, agent }: Link): Promise<QueueServiceClient> {
  const sdk = await import("@azure/storage-queue");
  const credential = sharedKey
    ? new sdk.StorageSharedKeyCredential(sharedKey.account, sharedKey.key)
    : token;
  const options = { agent, retryOptions: { maxTries: 1 } };
  return new sdk.QueueServiceClient(url, credential, options);
}

/** The queues of one account, by name. */
export function openQueues(link: Link): (name: string) => MessageQueue {
  const { requests } = link;
  const sending = createSender(link, API_VERSION, signWith);
  let service: Promise<QueueServiceClient> | undefined;
  const queues = new Map<string, MessageQueue>();

  function open(name: string): MessageQueue {
    let opened: QueueClient | undefined;
    const openClient = async (): Promise<QueueClient> =>
      (opened ??= (await (service ??= openService(link))).getQueueClient(name));
    const creating = creatingOn(MISSING, async () => {
      const client = await openClient();
      await requests
        .retrying("create", ({ abortSignal }) => client.create({ abortSignal }))
        .catch(ignoring("QueueAlreadyExists"));
    });
    return {
      async send(text, delaySeconds) {
        const send = sending(sendRequest(name, text, delaySeconds));
        await creating(() => requests.retrying("send", send));
      },
      async receive(numberOfMessages, visibilityTimeout) {
        const client = await openClient();
        const reply = await requests
          .once("receive", ({ abortSignal }) =>
            client.receiveMessages({ abortSignal, numberOfMessages, visibilityTimeout }),
          )
          .catch(ignoring(MISSING));
        return (reply?.receivedMessageItems ?? []).map((item) => ({
          id: item.messageId,
          receipt: item.popReceipt,
          text: item.messageText,
          insertedAt: item.insertedOn.getTime(),
          dequeueCount: item.dequeueCount,
        }));
      },
      async delete({ id, receipt }) {
        const client = await openClient();
        await requests
          .retrying("delete", ({ abortSignal }) =>
            client.deleteMessage(id, receipt, { abortSignal }),
          )
          .catch(ignoring(MISSING, "MessageNotFound", "PopReceiptMismatch"));
      },
    };
  }

  return (name) => {
    const queue = queues.get(name) ?? open(name);
    queues.set(name, queue);
    return queue;
  };
}
