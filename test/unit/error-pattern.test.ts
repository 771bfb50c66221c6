import fc from "fast-check";
import { expect, test } from "vitest";
import { clip } from "../../shared/base/text.js";
import { errorPattern } from "../../shared/model/error-pattern.js";

const SAME = [
  [
    "Gateway timed out for order A-10271 at 2031-03-09T14:30:00.120Z",
    "Gateway timed out for order B-7 at 2031-11-30T02:00:59+01:00",
  ],
  [
    "Timed out at Sun Mar 09 2031 14:30:00 GMT+0000 (Coordinated Universal Time)",
    "Timed out at Mon Jun 10 2031 01:02:03 GMT+0200 (Central European Summer Time)",
  ],
  ["Expired on Sun, 09 Mar 2031 14:30:00 GMT", "Expired on Tue, 1 Jul 2031 04:00:00 GMT"],
  ["Late since 3/9/2031, 2:30:00 PM.", "Late since 11/19/2031, 11:05:09 AM."],
  ["Late since March 9, 2031", "Late since October 21, 2031"],
  ["No user 7f3c2a10-5b1e-4c7d-9a55-0e2f6b8d1c34", "No user abcdefab-cdef-abcd-efab-cdefabcd1234"],
  ["No job deadbeef", "No job 0f26348e", "No job 12345678"],
  ["No such customer: cus_NffrFeUfNVHxib", "No such customer: cus_9s6XKzkNRiz8i3"],
  [
    "Mailbox full: ann@example.com",
    "Mailbox full: bob.o'neil+x@mail.example.org",
    "Mailbox full: zoë@exämple.de",
  ],
  [
    "connect ECONNREFUSED 10.0.0.4:5432",
    "connect ECONNREFUSED ::1:5432",
    "connect ECONNREFUSED fe80::abcd:ef",
  ],
  ["getaddrinfo ENOTFOUND acme.example.com", "getaddrinfo ENOTFOUND globex.example.net"],
  [
    "ENOENT: no such file or directory, open '/data/ann/report.pdf'",
    "ENOENT: no such file or directory, open 'C:\\data\\bob.txt'",
  ],
  ["Cannot read uploads/ann/photo", "Cannot read uploads/holiday.png", "Cannot read holiday.png"],
  [
    "GET https://api.example.com/users/ann?x=1 failed with 503.",
    "GET https://api.example.com/users/404 failed with 503.",
  ],
  ["Order 404 not found", "Order 503 not found", "Order 17 not found", "Order #500 not found"],
  ["Order 404 failed", "Order 503 failed"],
  ["Payment error: A-10271 timed out", "Payment error: B-2 timed out"],
  ["Gateway timed out for order E10271", "Gateway timed out for order P2002"],
  ["Booking EK7QXZ timed out", "Booking QWERTZ timed out"],
  ["Product 417 not found", "Product 404 not found", "Product 3 not found"],
  ["No V1StGXR8_Z5jdHi6B-myT", "No VxStGXRa_ZbjdHiqB-myT"],
  ["Key (sku)=(abc) already exists.", "Key (sku)=(def) already exists."],
  ['invalid input syntax for type uuid: "foo"', 'invalid input syntax for type uuid: "bar"'],
  ['{"recipient":"ann","id":404}', '{"recipient":"bob","id":7}'],
  ["ann@x.io", "a.much.longer.name@example.com"].map((to) =>
    clip(`To ${to}: ${"try later ".repeat(99)}`, 600),
  ),
  ["Parcel 467 not found", "Parcel 12 not found"],
  ["Declined $1,250.00 after 404 ms", "Declined $7 after 12.5 ms"],
  ["Gave up with 503 rows left", "Gave up with 12 rows left"],
  ["Unknown zip code 90210", "Unknown zip code 10001"],
  ["No stock for SKUs 1, 2, 3", "No stock for SKUs 44"],
  ['User "ann" is locked', 'User "bob" is locked'],
  ["getaddrinfo ENOTFOUND acme.ai", "getaddrinfo ENOTFOUND beta.com.au"],
  ["Balance is -12", "Balance is 4"],
  ["Failed orderId=17 status=503", "Failed orderId=404 status=503"],
  [
    'The receiver answered 503 Service Unavailable: {"request":"req_8f2a","at":1930000000}',
    'The receiver answered 503 Service Unavailable: {"request":"#","at":#}',
  ],
  ["Bestellung ٤٢ fehlt", "Bestellung 7 fehlt"],
];

test.each(SAME)("%s has the pattern of its like", (...messages) => {
  expect([...new Set(messages.map(errorPattern))]).toHaveLength(1);
});

test.each([
  "Request failed with status code %",
  "HTTP %",
  "HTTP/1.1 % for order 17",
  "The receiver answered %.",
  "Upstream returned % for order A-1",
  "The gateway responded with %",
  "% Client Error: for url https://example.com/1",
  "%: could not charge order 17",
  "Could not charge order 17 (%)",
  "Could not charge order 17: %",
  "status=%",
  '{"statusCode":%,"id":17}',
  '{"status": "%"}',
  "Error % from the gateway",
  "GET /orders/17 -> %",
  "Gateway % for order A-17",
  "Got a % from the gateway",
  "Could not load order: %",
  "Failed to create invoice (%)",
  "GET https://example.com/a %",
  "Failed to fetch https://example.com/o/123: %",
  '[GET] "https://example.com/a": %',
  "The status code was %",
  "HTTP_%",
  "POST /v1/orders - %",
])("a 404 is not a 503 in %s", (template) => {
  for (const status of ["404", "503"])
    expect(errorPattern(template.replace("%", status))).toContain(status);
});

test.each([
  ["read ECONNRESET", "read ETIMEDOUT"],
  ["E11000 duplicate key", "E11001 duplicate key"],
  ["ORA-00942: failed", "ORA-01017: failed"],
  ["SQLSTATE 23505", "SQLSTATE 40P01"],
  ["AADSTS50011: refused", "AADSTS70002: refused"],
  ["Exited with code 1", "Exited with code 137"],
  ["Failed with HRESULT 0x80004005", "Failed with HRESULT 0x80070057"],
  ["550 5.1.1 Rejected", "550 5.7.1 Rejected"],
  ['column "price" does not exist', 'column "total" does not exist'],
  [
    "Cannot read properties of undefined (reading 'id')",
    "Cannot read properties of undefined (reading 'name')",
  ],
  ["job.data.items is not iterable", "job.data.lines is not iterable"],
  ["Cannot parse text/plain", "Cannot parse application/json"],
  ["res.json is not a function", "job.csv is not a function"],
  ["Failed with exit 1", "Failed with exit 137"],
  ["card_declined", "expired_card"],
  ["SQLSTATE[23505]", "SQLSTATE[23503]"],
  ["Msg 1205, Level 13", "Msg 2627, Level 13"],
  ["550-5.1.1 Rejected", "552-5.2.2 Rejected"],
  ['Could not charge customer: "Card declined"', 'Could not charge customer: "Timed out"'],
  ["Invalid column name 'email'", "Invalid column name 'total'"],
  ["XMLHttpRequestError", "BlobNotFoundError"],
  ["getUserByIdAndName is not a function", "getUserByIdAndDate is not a function"],
])("%s is not %s", (a, b) => {
  expect(errorPattern(a)).not.toBe(errorPattern(b));
});

test("a pattern reads as its message does", () => {
  expect(errorPattern(SAME[0][0])).toBe("Gateway timed out for order # at #");
  expect(errorPattern("The card was declined.")).toBe("The card was declined.");
});

test("any text has a pattern, which is no longer than itself", () => {
  const part = fc.constantFrom(..."aZ0 /\\.-:@#=\"'(", "404", "status", "Mar", "\ud800", "http://");
  fc.assert(
    fc.property(fc.string({ unit: part, maxLength: 300, size: "max" }), (text) => {
      expect(errorPattern(text).length).toBeLessThanOrEqual(text.length);
    }),
    { seed: 1 },
  );
});
