import java.io.IOException;
import java.net.URI;
import java.net.http.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Semaphore;
import java.util.regex.*;

/** A Pillion worker. Run it with {@code java Worker.java}. */
public class Worker {
    static final String PILLION = System.getenv().getOrDefault("PILLION_URL", "http://127.0.0.1:8480");
    static final HttpClient HTTP = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    static volatile boolean stopping;

    /** Your work goes here. Throw to have the record delivered again later. */
    static void handle(Map<?, ?> record) {
        var order = (Map<?, ?>) Json.parse((String) record.get("value"));
        System.out.println("order " + order.get("order") + " from " + record.get("key"));
    }

    static Map<?, ?> call(String name, String body) throws IOException, InterruptedException {
        var request = HttpRequest.newBuilder(URI.create(PILLION + "/v1/" + name))
                .timeout(Duration.ofSeconds(30)).POST(HttpRequest.BodyPublishers.ofString(body));
        var reply = HTTP.send(request.build(), HttpResponse.BodyHandlers.ofString());
        if (reply.statusCode() != 200) throw new IOException(reply.body());
        return (Map<?, ?>) Json.parse(reply.body());
    }

    static void workOnABatch() throws IOException, InterruptedException {
        var done = new ArrayList<String>();
        // Take no more than fits in the lease (30 s). The short wait lets a stop be noticed.
        for (var item : (List<?>) call("receive", "{\"max_records\": 10, \"wait_ms\": 2000}").get("records")) {
            var record = (Map<?, ?>) item;
            var receipt = Json.quote(record.get("receipt"));
            try {
                handle(record);
                done.add(receipt);
            } catch (RuntimeException error) {
                call("nack", "{\"receipts\": [%s], \"reason\": %s}".formatted(receipt, Json.quote(error)));
            }
        }
        if (!done.isEmpty()) call("ack", "{\"receipts\": [%s]}".formatted(String.join(",", done)));
    }

    public static void main(String[] args) throws InterruptedException {
        // On SIGTERM the JVM ends when its hooks have, so this one waits for the batch in hand.
        var stopped = new Semaphore(0);
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            stopping = true;
            stopped.acquireUninterruptibly();
        }));
        try {
            while (!stopping) {
                try {
                    workOnABatch();
                } catch (IOException error) {
                    // The sidecar is not up yet, or is restarting. What was not acked comes again.
                    System.err.println("waiting for the sidecar: " + error);
                    Thread.sleep(1000);
                }
            }
        } finally {
            stopped.release();
        }
    }
}

/** The JDK has no JSON, so use your own library. This trusts its input, and leaves numbers as text. */
class Json {
    static final Pattern TOKEN = Pattern.compile("\"(?:[^\"\\\\]++|\\\\.)*+\"|[\\[\\]{}]|[\\w.+-]+");
    static final Pattern ESCAPE = Pattern.compile("\\\\(?:u(....)|(.))");

    static Object parse(String text) {
        return read(new ArrayDeque<>(TOKEN.matcher(text).results().map(MatchResult::group).toList()));
    }

    static Object read(Deque<String> tokens) {
        var token = tokens.pop();
        if (token.startsWith("\"")) return unescape(token.substring(1, token.length() - 1));
        if (!"[{".contains(token)) return token.equals("null") ? null : token;
        var items = new ArrayList<Object>();
        while (!"]}".contains(tokens.element())) items.add(read(tokens));
        if (tokens.pop().equals("]")) return items;
        var members = new HashMap<Object, Object>();
        for (int i = 0; i < items.size(); i += 2) members.put(items.get(i), items.get(i + 1));
        return members;
    }

    static String unescape(String text) {
        return ESCAPE.matcher(text).replaceAll(m -> Matcher.quoteReplacement(m.group(1) != null
                ? Character.toString(Integer.parseInt(m.group(1), 16))
                : m.group(2).equals("/") ? "/" : m.group().translateEscapes()));
    }

    static String quote(Object text) {
        return '"' + text.toString().replaceAll("[\"\\\\]", "\\\\$0").replaceAll("\\p{Cntrl}", " ") + '"';
    }
}
