import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.net.InetAddress;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.X509Certificate;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SNIHostName;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLParameters;
import javax.net.ssl.SSLServerSocket;
import javax.net.ssl.SSLSocket;
import javax.net.ssl.TrustManagerFactory;

/**
 * A server and a client for mutual TLS that use a Secret's keystores and nothing
 * but the JDK's defaults. It answers each line of tab-separated words with one line:
 *
 * <pre>
 * serve DIR            the port of a new server
 * call DIR PORT NAME   the body of the server's answer
 * roots DIR            the serial numbers in the truststore
 * </pre>
 */
public final class Peer {
    private static final Map<Path, SSLContext> CONTEXTS = new HashMap<>();

    public static void main(String[] args) throws IOException {
        BufferedReader commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = commands.readLine()) != null; ) {
            String[] words = line.split("\t");
            Path dir = Path.of(words[1]);
            try {
                System.out.println("ok " + switch (words[0]) {
                    case "serve" -> serve(dir);
                    case "call" -> call(dir, Integer.parseInt(words[2]), words[3]);
                    case "roots" -> roots(dir);
                    default -> throw new IllegalArgumentException(words[0]);
                });
            } catch (IOException | GeneralSecurityException e) {
                System.out.println("failed " + e.toString().replace('\n', ' '));
            }
        }
        System.exit(0);
    }

    private static char[] read(Path file) throws IOException {
        return Files.readString(file).toCharArray();
    }

    private static KeyStore truststore(Path dir) throws IOException, GeneralSecurityException {
        return KeyStore.getInstance(dir.resolve("truststore.p12").toFile(), read(dir.resolve("truststore-password")));
    }

    /** Reads a directory once, as a real program would. Each pair of peers meets once, so no session is resumed. */
    private static SSLContext context(Path dir) throws IOException, GeneralSecurityException {
        if (!CONTEXTS.containsKey(dir)) {
            CONTEXTS.put(dir, load(dir));
        }
        return CONTEXTS.get(dir);
    }

    private static SSLContext load(Path dir) throws IOException, GeneralSecurityException {
        char[] password = read(dir.resolve("password"));
        KeyManagerFactory keys = KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
        keys.init(KeyStore.getInstance(dir.resolve("keystore.p12").toFile(), password), password);
        TrustManagerFactory trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        trust.init(truststore(dir));
        SSLContext context = SSLContext.getInstance("TLS");
        context.init(keys.getKeyManagers(), trust.getTrustManagers(), null);
        return context;
    }

    private static String roots(Path dir) throws IOException, GeneralSecurityException {
        KeyStore store = truststore(dir);
        TreeSet<String> serials = new TreeSet<>();
        for (String alias : Collections.list(store.aliases())) {
            if (store.isCertificateEntry(alias)) {
                serials.add(((X509Certificate) store.getCertificate(alias)).getSerialNumber().toString());
            }
        }
        return String.join(" ", serials);
    }

    private static String serve(Path dir) throws IOException, GeneralSecurityException {
        SSLServerSocket server = (SSLServerSocket) context(dir).getServerSocketFactory()
            .createServerSocket(0, 16, InetAddress.getByName("127.0.0.1"));
        server.setNeedClientAuth(true);
        new Thread(() -> {
            while (true) {
                try (SSLSocket socket = (SSLSocket) server.accept()) {
                    socket.setTcpNoDelay(true);
                    skipHeaders(socket);
                    X509Certificate client = (X509Certificate) socket.getSession().getPeerCertificates()[0];
                    send(socket, "HTTP/1.0 200 OK\r\n\r\n" + client.getSerialNumber());
                } catch (IOException e) {
                    System.err.println("refused a client: " + e);
                }
            }
        }).start();
        return Integer.toString(server.getLocalPort());
    }

    private static String call(Path dir, int port, String name) throws IOException, GeneralSecurityException {
        try (SSLSocket socket = (SSLSocket) context(dir).getSocketFactory().createSocket("127.0.0.1", port)) {
            socket.setTcpNoDelay(true);
            SSLParameters parameters = socket.getSSLParameters();
            parameters.setServerNames(List.of(new SNIHostName(name)));
            parameters.setEndpointIdentificationAlgorithm("HTTPS");
            socket.setSSLParameters(parameters);
            send(socket, "GET / HTTP/1.0\r\n\r\n");
            return skipHeaders(socket).readLine();
        }
    }

    private static BufferedReader skipHeaders(SSLSocket socket) throws IOException {
        BufferedReader reader = new BufferedReader(new InputStreamReader(socket.getInputStream(), StandardCharsets.UTF_8));
        for (String line = reader.readLine(); !"".equals(line); line = reader.readLine()) {
            if (line == null) {
                throw new IOException("the connection closed");
            }
        }
        return reader;
    }

    private static void send(SSLSocket socket, String text) throws IOException {
        socket.getOutputStream().write(text.getBytes(StandardCharsets.UTF_8));
        socket.getOutputStream().flush();
    }
}
