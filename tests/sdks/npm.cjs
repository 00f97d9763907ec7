// The official SDKs on npm, for check.py. It prints their list, then answers each line of input with one of output.
// None is asked to do anything that needs a network.
"use strict";

const { createPublicKey } = require("node:crypto");
const { createInterface } = require("node:readline");
const { pathToFileURL } = require("node:url");

const { hmacValidator: Adyen } = require("@adyen/api-library");
const { Paddle } = require("@paddle/paddle-node-sdk");
require("@shopify/shopify-api/adapters/web-api");
const shopify = require("@shopify/shopify-api");
const { isValidSlackRequest } = require("@slack/bolt");
const { AwsLambdaReceiver: Zoom } = require("@zoom/rivet/marketplace");
const { AlipaySdk } = require("alipay-sdk");
const braintree = require("braintree");
const { Cashfree } = require("cashfree-pg");
const { basicAuthValidator: chargebee } = require("chargebee");
const { Webhook: Coinbase } = require("coinbase-commerce-node");
const gocardless = require("gocardless-nodejs/webhooks");
const { WebhookSignatureValidator: MercadoPago } = require("mercadopago");
const { SignatureValidator: Mollie } = require("mollie-api-typescript");
const { reverseHasher: payu } = require("payu-websdk/utils/hasher");
const { CommonUtils: PhonePe } = require("phonepe-pg-sdk-node/dist/common/CommonUtils");
const Razorpay = require("razorpay");
const { WebhooksHelper: Square } = require("square");
const { Webhook: Standard } = require("standardwebhooks");
const { webhooks: stripe } = require("stripe");
const { Webhook: Svix } = require("svix");
const twilio = require("twilio");
// The package's latest version is an unrelated, empty one. This one is Meta's own.
const { generateXHub256Sig: meta } = require(`${process.env.NODE_PATH}/whatsapp/build/utils`);

// Zoom's SDK logs each event, and standard output is for the answers.
console.debug = () => {};

const octokit = import(pathToFileURL(`${process.env.NODE_PATH}/@octokit/webhooks-methods/dist-node/index.js`).href);

const form = (text) => Object.fromEntries(new URLSearchParams(text));
const withHeader = (d, name, value) => ({ ...d, headers: { ...d.headers, [name]: value } });
const adyenItem = (body) => body.notificationItems[0].NotificationRequestItem;
const payuHash = (d) => payu({ key: form(d.body).key, salt: d.secret, config: {} }, form(d.body));
const gateway = (d) =>
  new braintree.BraintreeGateway({
    environment: braintree.Environment.Sandbox,
    merchantId: "merchant",
    publicKey: "public",
    privateKey: d.secret,
  });
const standard = (Webhook) => ({
  provider: "standard-webhooks",
  verify: (d) => new Webhook(d.secret).verify(d.body, d.headers),
  sign(d) {
    const sent = new Date(d.headers["webhook-timestamp"] * 1000);
    return withHeader(d, "webhook-signature", new Webhook(d.secret).sign(d.headers["webhook-id"], sent, d.body));
  },
});

const SDKS = {
  "@adyen/api-library": {
    provider: "adyen",
    verify: (d) => new Adyen().validateHMAC(adyenItem(JSON.parse(d.body)), d.secret),
    sign(d) {
      const body = JSON.parse(d.body);
      adyenItem(body).additionalData.hmacSignature = new Adyen().calculateHmac(adyenItem(body), d.secret);
      return { ...d, body: JSON.stringify(body) };
    },
  },
  "@octokit/webhooks-methods": {
    provider: "github",
    verify: async (d) => (await octokit).verify(d.secret, d.body, d.headers["x-hub-signature-256"]),
    sign: async (d) => withHeader(d, "x-hub-signature-256", await (await octokit).sign(d.secret, d.body)),
  },
  "@paddle/paddle-node-sdk": {
    provider: "paddle",
    verify: (d) => new Paddle("key").webhooks.isSignatureValid(d.body, d.secret, d.headers["paddle-signature"]),
  },
  "@shopify/shopify-api": {
    provider: "shopify",
    async verify(d) {
      const app = { apiKey: "key", apiSecretKey: d.secret, hostName: "example.com", isEmbeddedApp: false };
      const api = shopify.shopifyApi({ ...app, apiVersion: "2026-01", logger: { log() {} } });
      const rawRequest = new Request(d.url, { method: "POST", headers: d.headers });
      return (await api.webhooks.validate({ rawBody: d.body, rawRequest })).valid;
    },
  },
  "@slack/bolt": {
    provider: "slack",
    verify(d) {
      const headers = { ...d.headers, "x-slack-request-timestamp": Number(d.headers["x-slack-request-timestamp"]) };
      return isValidSlackRequest({ signingSecret: d.secret, body: d.body, headers });
    },
  },
  "@zoom/rivet": {
    provider: "zoom",
    verify: async (d) => (await new Zoom({ webhooksSecretToken: d.secret }).start()(d, {})).statusCode === 200,
  },
  "alipay-sdk": {
    provider: "alipay",
    verify(d) {
      const alipayPublicKey = createPublicKey(d.secret).export({ type: "spki", format: "pem" });
      return new AlipaySdk({ appId: "1", privateKey: d.secret, alipayPublicKey }).checkNotifySignV2(form(d.body));
    },
  },
  braintree: {
    provider: "braintree",
    verify: (d) => gateway(d).webhookNotification.parse(form(d.body).bt_signature, form(d.body).bt_payload),
    sign(d) {
      const sample = gateway(d).webhookTesting.sampleNotification("dispute_opened", "2");
      return { ...d, body: new URLSearchParams(sample).toString() };
    },
  },
  "cashfree-pg": {
    provider: "cashfree",
    // Unbound, because making a client starts its error reporting.
    verify: ({ secret, headers, body }) =>
      Cashfree.prototype.PGVerifyWebhookSignature.call(
        { XClientSecret: secret },
        headers["x-webhook-signature"],
        body,
        headers["x-webhook-timestamp"],
      ),
  },
  chargebee: {
    provider: "chargebee",
    verify: (d) => chargebee((user, password) => `${user}:${password}` === d.secret)(d.headers),
  },
  "coinbase-commerce-node": {
    provider: "coinbase-commerce",
    verify: (d) => Coinbase.verifySigHeader(d.body, d.headers["x-cc-webhook-signature"], d.secret),
    sign: (d) => withHeader(d, "x-cc-webhook-signature", Coinbase.computeSignature(d.body, d.secret)),
  },
  "gocardless-nodejs": {
    provider: "gocardless",
    verify: (d) => gocardless.parse(d.body, d.secret, d.headers["webhook-signature"]),
  },
  mercadopago: {
    provider: "mercadopago",
    verify: (d) =>
      MercadoPago.validate({
        xSignature: d.headers["x-signature"],
        xRequestId: d.headers["x-request-id"],
        dataId: new URL(d.url).searchParams.get("data.id"),
        secret: d.secret,
        toleranceSeconds: 300,
      }),
  },
  "mollie-api-typescript": {
    provider: "mollie",
    verify: (d) => Mollie.validate(d.body, d.secret, d.headers["x-mollie-signature"]),
    sign: async (d) => withHeader(d, "x-mollie-signature", await Mollie.createSignature(d.body, d.secret)),
  },
  "payu-websdk": {
    provider: "payu-india",
    verify: (d) => payuHash(d) === form(d.body).hash,
    sign: (d) => ({ ...d, body: new URLSearchParams({ ...form(d.body), hash: payuHash(d) }).toString() }),
  },
  "phonepe-pg-sdk-node": {
    provider: "phonepe",
    verify: (d) => PhonePe.isCallbackValid(...d.secret.split(":"), d.headers.authorization),
    sign: (d) => withHeader(d, "authorization", PhonePe.calculateSha256(d.secret.split(":"))),
  },
  razorpay: {
    provider: "razorpay",
    verify: (d) => Razorpay.validateWebhookSignature(d.body, d.headers["x-razorpay-signature"], d.secret),
  },
  square: {
    provider: "square",
    verify: (d) =>
      Square.verifySignature({
        requestBody: d.body,
        signatureHeader: d.headers["x-square-hmacsha256-signature"],
        signatureKey: d.secret,
        notificationUrl: d.url,
      }),
  },
  standardwebhooks: standard(Standard),
  stripe: {
    provider: "stripe",
    verify: (d) => stripe.constructEvent(d.body, d.headers["stripe-signature"], d.secret),
    sign: (d) => withHeader(d, "stripe-signature", stripe.generateTestHeaderString({ payload: d.body, secret: d.secret })),
  },
  svix: standard(Svix),
  twilio: {
    provider: "twilio",
    verify: (d) => twilio.validateRequest(d.secret, d.headers["x-twilio-signature"], d.url, form(d.body)),
    sign: (d) => withHeader(d, "x-twilio-signature", twilio.getExpectedTwilioSignature(d.secret, d.url, form(d.body))),
  },
  whatsapp: {
    provider: "meta",
    verify: (d) => `sha256=${meta(d.body, d.secret)}` === d.headers["x-hub-signature-256"],
    sign: (d) => withHeader(d, "x-hub-signature-256", `sha256=${meta(d.body, d.secret)}`),
  },
};

async function answer({ name, action, delivery }) {
  try {
    const result = await SDKS[name][action](delivery);
    return { result: action === "verify" ? result !== false : result };
  } catch (error) {
    return { error: String(error) };
  }
}

async function main() {
  console.log(JSON.stringify(Object.entries(SDKS).map(([name, sdk]) => [name, sdk.provider, "sign" in sdk])));
  for await (const line of createInterface({ input: process.stdin })) {
    console.log(JSON.stringify(await answer(JSON.parse(line))));
  }
}

main();
