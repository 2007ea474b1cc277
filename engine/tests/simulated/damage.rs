//! Flipped bits, missing files, a full disk and a failed sync.

use millrace_engine::disk::Disk;
use millrace_engine::inspect::inspect;

use super::*;

const ROWS: u32 = 12;

/// A topic with closed segments, an index, a large batch and a commit.
async fn filled(world: &World, disk: &SimDisk) -> (Arc<Engine>, LogId) {
    let engine = open(world, disk).await.unwrap();
    let log = log(create(&engine, "t", TopicConfig::default()).await.unwrap(), 0);
    for number in 0..ROWS - 1 {
        let batch = batch(number, if number == 9 { LARGE } else { 1500 });
        produce_to(&engine, Target { segment_bytes: 10_000, ..target(log) }, batch).await.unwrap();
    }
    let mut txn = begin(&engine).await;
    send(&mut txn, log, ROWS - 1, 40).await.unwrap();
    txn.commit().await.unwrap();
    // The journal's last frame could be a torn one, so it must hold nothing that was acknowledged.
    engine.close_segments(&[], PATIENCE).await.unwrap();
    (engine, log)
}

#[test]
fn a_flipped_bit_is_harmless_or_named_and_never_a_wrong_row() {
    simulate(0, 1, async |world| {
        for stops_cleanly in [true, false] {
            let disk = SimDisk::default();
            let (engine, log) = filled(&world, &disk).await;
            if stops_cleanly {
                engine.close().await.unwrap();
            }
            let (whole, mut noticed) = (disk.reboot(0), 0);
            for (path, size) in whole.files() {
                for bit in (0..size * 8).step_by((size as usize / 12) | 1) {
                    let disk = whole.reboot(0);
                    disk.flip_bit(&path, bit);
                    match async { numbers(&open(&world, &disk).await?, log).await }.await {
                        Ok(numbers) => assert_eq!(numbers, Vec::from_iter(0..ROWS), "{} bit {bit}", path.display()),
                        Err(Error::Damaged { path: named, .. }) if named == path => noticed += 1,
                        Err(error) => panic!("{} bit {bit}: {error}", path.display()),
                    }
                }
            }
            assert!(noticed > 100, "only {noticed} flips were noticed");
        }
    })
}

#[test]
fn inspect_names_a_damaged_segment() {
    simulate(0, 1, async |world| {
        let disk = SimDisk::default();
        let (engine, log) = filled(&world, &disk).await;
        engine.close().await.unwrap();
        let faults = || {
            let report = inspect(Arc::new(disk.clone()), directory()).unwrap();
            let segments = report.logs.into_iter().flat_map(|log| log.segments);
            segments.filter(|(_, verdict)| verdict.is_err()).map(|(path, _)| path).collect::<Vec<_>>()
        };
        assert_eq!(faults(), Vec::<PathBuf>::new());
        let segment = files_of(&disk, log).pop().unwrap();
        disk.flip_bit(&segment, 800);
        assert_eq!(faults(), [segment]);
    })
}

#[test]
fn lost_metadata_stops_the_node_and_removes_nothing() {
    simulate(0, 1, async |world| {
        for lost in ["checkpoint", "logs/0-1", "journal-0"] {
            let disk = SimDisk::default();
            let (engine, log) = filled(&world, &disk).await;
            engine.close().await.unwrap();
            let before = files_of(&disk, log);
            disk.remove(&directory().join(lost)).unwrap();
            let error = open(&world, &disk).await.err().expect("it must not open");
            assert!(error.to_string().contains(lost), "{error}");
            assert_eq!(files_of(&disk, log), before);
        }
    })
}

#[test]
fn a_full_disk_refuses_rows_but_reads_and_drops_and_then_resumes() {
    simulate(0, 1, async |world| {
        for free in [0, 50, 5000, 100_000] {
            let disk = SimDisk::default();
            let (engine, small) = filled(&world, &disk).await;
            let big = log(create(&engine, "big", TopicConfig::default()).await.unwrap(), 0);
            produce(&engine, big, 0, 3 << 20).await.unwrap();
            let mut txn = begin(&engine).await;
            send(&mut txn, small, 999, 40).await.unwrap();

            disk.set_free_bytes(Some(free));
            let mut stored = ROWS;
            let error = loop {
                match produce(&engine, small, stored, 1000).await {
                    Ok(_) => stored += 1,
                    Err(error) => break error,
                }
            };
            assert!(matches!(error, Error::DiskFull { .. }), "{error}");
            assert!(matches!(produce(&engine, small, 0, 4).await, Err(Error::DiskFull { .. })));
            drop(txn);
            assert_eq!(numbers(&engine, small).await.unwrap(), Vec::from_iter(0..stored));

            drop_topic(&engine, big.topic).await.unwrap();
            engine.upkeep().await.unwrap();
            produce(&engine, small, stored, 1000).await.unwrap();
            assert_eq!(
                numbers(&open(&world, &disk.reboot(0)).await.unwrap(), small).await.unwrap(),
                Vec::from_iter(0..=stored)
            );
        }
    })
}

#[test]
fn a_failed_sync_is_never_retried_and_called_a_success() {
    simulate(0, 1, async |world| {
        let disk = SimDisk::default();
        let (engine, log) = filled(&world, &disk).await;
        disk.set_syncs_fail(true);
        assert!(matches!(produce(&engine, log, 100, 40).await, Err(Error::OutcomeUnknown(_))));
        disk.set_syncs_fail(false);
        assert!(matches!(produce(&engine, log, 101, 40).await, Err(Error::Stopped(_))));
        assert_eq!(numbers(&engine, log).await.unwrap(), Vec::from_iter(0..ROWS));
        assert!(engine.close().await.is_err());
        assert_eq!(numbers(&open(&world, &disk.reboot(0)).await.unwrap(), log).await.unwrap(), Vec::from_iter(0..ROWS));
    })
}

#[test]
fn a_sync_that_fails_in_the_background_stops_writes_too() {
    simulate(0, 1, async |world| {
        let disk = SimDisk::default();
        let (engine, log) = filled(&world, &disk).await;
        for number in 100..120 {
            produce_to(&engine, Target { fsync: false, ..target(log) }, batch(number, LARGE)).await.unwrap();
        }
        disk.set_syncs_fail(true);
        assert!(engine.upkeep().await.is_err());
        disk.set_syncs_fail(false);
        assert!(matches!(produce(&engine, log, 120, 40).await, Err(Error::Stopped(_))));
    })
}
