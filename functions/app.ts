/** The Function App's entry point. Put your own queues in place of the examples. */
import { archive } from "./examples/archive.js";
import { orders, shipments } from "./examples/orders.js";
import { register } from "./index.js";

register({ queues: [archive, orders, shipments] });
