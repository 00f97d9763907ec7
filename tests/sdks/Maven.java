// WeChat Pay's official SDK, for check.py. It speaks as npm.cjs does, and needs no network.

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import com.wechat.pay.java.core.cipher.AeadAesCipher;
import com.wechat.pay.java.core.cipher.RSASigner;
import com.wechat.pay.java.core.notification.NotificationParser;
import com.wechat.pay.java.core.notification.RSAPublicKeyNotificationConfig;
import com.wechat.pay.java.core.notification.RequestParam;
import com.wechat.pay.java.core.util.PemUtil;
import java.io.BufferedReader;
import java.io.InputStreamReader;

public class Maven {
    static final String KEY_ID = "PUB_KEY_ID_1";

    static String publicKeyPath;
    static String decryptionKey;

    public static void main(String[] arguments) {
        publicKeyPath = arguments[0];
        decryptionKey = arguments[1];
        System.out.println("[[\"wechatpay-java\", \"wechat-pay\", true]]");
        new BufferedReader(new InputStreamReader(System.in, UTF_8)).lines().map(Maven::answer).forEach(System.out::println);
    }

    static JsonObject answer(String line) {
        var question = JsonParser.parseString(line).getAsJsonObject();
        var delivery = question.getAsJsonObject("delivery");
        var answer = new JsonObject();
        try {
            if (text(question, "action").equals("sign")) {
                answer.add("result", sign(delivery));
            } else {
                answer.addProperty("result", verify(delivery));
            }
        } catch (RuntimeException error) {
            answer.addProperty("error", error.toString());
        }
        return answer;
    }

    /** The SDK checks the signature and decrypts the resource. */
    static boolean verify(JsonObject delivery) {
        var headers = delivery.getAsJsonObject("headers");
        var config = new RSAPublicKeyNotificationConfig.Builder()
                .publicKeyFromPath(publicKeyPath)
                .publicKeyId(KEY_ID)
                .apiV3Key(decryptionKey);
        var request = new RequestParam.Builder()
                .serialNumber(KEY_ID)
                .timestamp(text(headers, "wechatpay-timestamp"))
                .nonce(text(headers, "wechatpay-nonce"))
                .signature(text(headers, "wechatpay-signature"))
                .body(text(delivery, "body"));
        return new NotificationParser(config.build()).parse(request.build(), JsonObject.class).has("out_trade_no");
    }

    /** Encrypts another resource, and signs the notification with it. */
    static JsonObject sign(JsonObject delivery) {
        var body = JsonParser.parseString(text(delivery, "body")).getAsJsonObject();
        var resource = body.getAsJsonObject("resource");
        var ciphertext = new AeadAesCipher(decryptionKey.getBytes(UTF_8)).encrypt(
                text(resource, "associated_data").getBytes(UTF_8),
                text(resource, "nonce").getBytes(UTF_8),
                "{\"out_trade_no\":\"order-2\"}".getBytes(UTF_8));
        resource.addProperty("ciphertext", ciphertext);
        delivery.addProperty("body", body.toString());

        var headers = delivery.getAsJsonObject("headers");
        var signed = text(headers, "wechatpay-timestamp") + "\n" + text(headers, "wechatpay-nonce") + "\n" + body + "\n";
        var signer = new RSASigner(KEY_ID, PemUtil.loadPrivateKeyFromString(text(delivery, "secret")));
        headers.addProperty("wechatpay-signature", signer.sign(signed).getSign());
        return delivery;
    }

    static String text(JsonObject object, String name) {
        return object.get(name).getAsString();
    }
}
