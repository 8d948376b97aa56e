import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.RandomAccessFile;
import java.io.UncheckedIOException;
import java.util.StringJoiner;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.ExponentialBackoffRetry;

/** What the Java programs share: a Curator client, tenure's clock, and program.lua's lines. */
final class Peer {
    interface Commands {
        /** Returns the words of the answer, which is printed after the command's name. */
        Object[] run(String[] words) throws Exception;
    }

    private static final PrintStream out =
        new PrintStream(new FileOutputStream(FileDescriptor.out), false, UTF_8);

    /** System.nanoTime leaves out the time that the machine was suspended; tenure.now does not. */
    private static final class Suspended {
        static final long NANOSECONDS = measure();

        /** /proc/uptime is rounded down to 10 ms, so the largest difference is the true one. */
        static long measure() {
            long most = 0;
            byte[] text = new byte[64];
            try (RandomAccessFile file = new RandomAccessFile("/proc/uptime", "r")) {
                for (long end = System.nanoTime() + 30_000_000; System.nanoTime() < end;) {
                    file.seek(0);
                    int size = file.read(text);
                    long now = System.nanoTime();
                    String ticks = new String(text, 0, size, UTF_8).split(" ")[0].replace(".", "");
                    most = Math.max(most, Long.parseLong(ticks) * 10_000_000 - now);
                }
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
            return most;
        }
    }

    /** A reading of System.nanoTime, as tenure.now() would have given it. */
    static double seconds(long nanoTime) {
        return (nanoTime + Suspended.NANOSECONDS) / 1e9;
    }

    /** A connected client. It keeps to the addresses given, which may be those of proxies. */
    static CuratorFramework connect(String servers, double sessionTimeout) throws Exception {
        CuratorFramework client = CuratorFrameworkFactory.builder()
                                      .connectString(servers)
                                      .sessionTimeoutMs((int) (sessionTimeout * 1000))
                                      .retryPolicy(new ExponentialBackoffRetry(100, 3))
                                      .ensembleTracker(false)
                                      .build();
        client.start();
        client.blockUntilConnected();
        return client;
    }

    static void say(String first, Object... words) {
        StringJoiner line = new StringJoiner("\t", "", "\n").add(first);
        for (Object word : words)
            line.add(String.valueOf(word));
        out.print(line);
    }

    /** Answers commands until the input ends. A command that fails ends the program. */
    static void serve(Commands commands) {
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        try {
            for (String line; (line = in.readLine()) != null;) {
                String[] words = line.split("\t", -1);
                say(words[0], commands.run(words));
            }
        } catch (Throwable e) {
            e.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }
}
