import org.apache.curator.framework.recipes.leader.LeaderLatch;

/** The least that a program does to lead, as leader.lua. Arguments: servers, path. */
public final class Leader {
    public static void main(String[] arguments) throws Exception {
        LeaderLatch latch = new LeaderLatch(Peer.connect(arguments[0], 10), arguments[1], "bench");
        latch.start();
        latch.await();
        Peer.say("leads", Peer.seconds(System.nanoTime()));
        Thread.sleep(Long.MAX_VALUE);
    }
}
