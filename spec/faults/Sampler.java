import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.FileOutputStream;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.leader.LeaderLatchListener;

/**
 * Latches with Curator's default policy, each on its own session, which record when they lead as
 * sampler.lua does. Command: stand SERVERS TIMEOUT PATH ID FILE.
 */
public final class Sampler implements LeaderLatchListener {
    private static final List<Sampler> samplers = new CopyOnWriteArrayList<>();

    private final LeaderLatch latch;
    private final FileOutputStream record;
    private final AtomicInteger term = new AtomicInteger();

    private Sampler(String[] words) throws Exception {
        record = new FileOutputStream(words[5]);
        latch = new LeaderLatch(Peer.connect(words[1], Double.parseDouble(words[2])), words[3],
                                words[4]);
        latch.addListener(this);
        latch.start();
    }

    public void isLeader() {}

    public void notLeader() {
        term.incrementAndGet();
    }

    private void sample() throws Exception {
        int number = term.get();
        long before = System.nanoTime();
        boolean leads = latch.hasLeadership();
        long after = System.nanoTime();
        if (leads && term.get() == number)
            record.write((number + " " + Peer.seconds(before) + " " + Peer.seconds(after) + "\n")
                             .getBytes(UTF_8));
    }

    public static void main(String[] arguments) throws Exception {
        Peer.seconds(System.nanoTime());
        new Thread(() -> Peer.serve(words -> {
            samplers.add(new Sampler(words));
            return new Object[0];
        })).start();
        for (;; Thread.sleep(2))
            for (Sampler sampler : samplers)
                sampler.sample();
    }
}
