import java.io.BufferedReader;
import java.io.FileInputStream;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.security.KeyStore;
import java.security.cert.CertificateException;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import javax.net.ssl.TrustManagerFactory;
import javax.net.ssl.X509TrustManager;

/**
 * Verifies chains as a TLS peer does. Each line of input is "server" or "client",
 * a chain file and a roots file, separated by tabs. Each answer is "ok" or a reason.
 */
public class Verify {
    public static void main(String[] args) throws Exception {
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = in.readLine()) != null; ) {
            String[] fields = line.split("\t");
            try {
                X509TrustManager trust = trusting(read(fields[2]));
                if (fields[0].equals("server")) {
                    trust.checkServerTrusted(read(fields[1]), "UNKNOWN");
                } else {
                    trust.checkClientTrusted(read(fields[1]), "UNKNOWN");
                }
                System.out.println("ok");
            } catch (CertificateException e) {
                System.out.println(e.toString().replace('\n', ' '));
            }
        }
    }

    static X509TrustManager trusting(X509Certificate[] roots) throws Exception {
        KeyStore store = KeyStore.getInstance("PKCS12");
        store.load(null, null);
        for (X509Certificate root : roots) {
            store.setCertificateEntry("root" + store.size(), root);
        }
        TrustManagerFactory factory = TrustManagerFactory.getInstance("PKIX");
        factory.init(store);
        return (X509TrustManager) factory.getTrustManagers()[0];
    }

    static X509Certificate[] read(String path) throws Exception {
        try (InputStream in = new FileInputStream(path)) {
            return CertificateFactory.getInstance("X.509").generateCertificates(in).toArray(new X509Certificate[0]);
        }
    }
}
