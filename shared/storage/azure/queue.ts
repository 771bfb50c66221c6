import { QueueServiceClient, StorageSharedKeyCredential } from "@azure/storage-queue";
import type { MessageQueue } from "../store.js";
import { ignoring } from "./failure.js";
import { creatingOn, type Link } from "./link.js";

const MISSING = "QueueNotFound";
const NO_EXPIRY = -1;

/** The queues of one account, by name. */
export function openQueues(link: Link): (name: string) => MessageQueue {
  const { url, sharedKey, token, agent, requests } = link;
  const credential = sharedKey
    ? new StorageSharedKeyCredential(sharedKey.account, sharedKey.key)
    : token;
  const options = { agent, retryOptions: { maxTries: 1 } };
  const service = new QueueServiceClient(url, credential, options);
  const queues = new Map<string, MessageQueue>();

  function open(name: string): MessageQueue {
    const client = service.getQueueClient(name);
    const creating = creatingOn(MISSING, () =>
      requests
        .retrying("create", ({ abortSignal }) => client.create({ abortSignal }))
        .catch(ignoring("QueueAlreadyExists")),
    );
    return {
      async send(text, visibilityTimeout) {
        const options = { visibilityTimeout, messageTimeToLive: NO_EXPIRY };
        await creating(() =>
          requests.retrying("send", ({ abortSignal }) =>
            client.sendMessage(text, { ...options, abortSignal }),
          ),
        );
      },
      async receive(numberOfMessages, visibilityTimeout) {
        const reply = await requests.once("receive", ({ abortSignal }) =>
          client
            .receiveMessages({ abortSignal, numberOfMessages, visibilityTimeout })
            .catch(ignoring(MISSING)),
        );
        return (reply?.receivedMessageItems ?? []).map((item) => ({
          id: item.messageId,
          receipt: item.popReceipt,
          text: item.messageText,
          insertedAt: item.insertedOn.getTime(),
          dequeueCount: item.dequeueCount,
        }));
      },
      async delete({ id, receipt }) {
        await requests
          .retrying("delete", ({ abortSignal }) =>
            client.deleteMessage(id, receipt, { abortSignal }),
          )
          .catch(ignoring(MISSING, "MessageNotFound", "PopReceiptMismatch"));
      },
      async count() {
        const reply = await requests.once("count", ({ abortSignal }) =>
          client.getProperties({ abortSignal }).catch(ignoring(MISSING)),
        );
        return reply?.approximateMessagesCount ?? 0;
      },
    };
  }

  return (name) => {
    const queue = queues.get(name) ?? open(name);
    queues.set(name, queue);
    return queue;
  };
}
