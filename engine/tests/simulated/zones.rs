//! Where a reader's rows come from. Nodes 1 and 4 share a zone, as do 2 and 5, and 3 and 6.

use super::*;

fn read_elsewhere(engine: &Engine) -> (bool, bool) {
    (engine.meters.read_from_same_zone.get() > 0, engine.meters.read_from_other_zones.get() > 0)
}

#[test]
fn a_reader_at_the_live_end_stays_in_its_zone_while_a_replica_there_is_in_sync() {
    simulate(0, 3, async |world| {
        world.start(&[1, 2, 3, 4, 5, 6]).await;
        let log = log(create(&world.engine(1), "t", replicated(1, 3)).await.unwrap(), 0);
        let partition = world.partition(log);
        let (leader, follower) = (partition.replicas[0], partition.replicas[1]);
        let neighbour = (follower + 2) % 6 + 1;
        assert!(partition.leader == Some(leader) && !partition.replicas.contains(&neighbour));

        // Each reader is woken by the publication itself, which the follower hears of no sooner.
        let follow = async |node: NodeId| {
            let (engine, mut seen) = (world.engine(node), Vec::new());
            while seen.len() < 200 {
                let view = view(&engine, log).await.unwrap();
                seen.extend(rows_among(&view, seen.len() as Offset..view.end_offset).await.unwrap());
                engine.wait_for_rows(&[(log, view.seen())]).await;
            }
            assert_eq!(seen, Vec::from_iter((0..200).zip(0..200)));
        };
        let write = async {
            for number in 0..200 {
                produce(&world.engine(leader), log, number, 40).await.unwrap();
                world.sleep(world.executor.some_time(10 * MILLISECOND)).await;
            }
        };
        futures::future::join3(follow(follower), follow(neighbour), write).await;
        assert_eq!(read_elsewhere(&world.engine(follower)), (false, false));
        assert_eq!(read_elsewhere(&world.engine(neighbour)), (true, false));

        // Once the follower is out of sync, its neighbour turns to another zone.
        world.wires.cuts.lock().insert((leader, follower));
        produce(&world.engine(leader), log, 200, 40).await.unwrap();
        assert!(!world.partition(log).is_trusted(follower));
        assert_eq!(numbers(&world.engine(neighbour), log).await.unwrap().len(), 201);
        assert_eq!(read_elsewhere(&world.engine(neighbour)), (true, true));
    });
}
