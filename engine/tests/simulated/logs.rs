//! Seeks, retention, views and metadata, with nothing going wrong.

use millrace_engine::disk::{Disk, read_whole};

use std::sync::atomic::Ordering;

use super::*;

#[test]
fn an_entry_has_these_bytes() {
    simulate(0, 1, async |world| {
        let disk = SimDisk::default();
        let engine = open(&world, &disk).await.unwrap();
        let log = log(create(&engine, "t", TopicConfig::default()).await.unwrap(), 0);
        world.running(1).unwrap().process.skew.store(0x0102 - world.executor.now(), Ordering::Relaxed);
        let mut batch = BatchBuilder::with_capacity(0);
        batch.push(Record { key: Some(b"k"), headers: Some(b"h"), is_tombstone: true, row: b"row" });
        produce_to(&engine, target(log), batch.finish(Compression::None, 7)).await.unwrap();
        let entry = read_whole(&disk, &files_of(&disk, log)[0]).unwrap();
        let hex: String = entry.iter().map(|byte| format!("{byte:02x}")).collect();
        let expected = "4d72 01 02 00 000000  00000009 3baaaa4d 00000001 00000001 00000007 00000000 \
        0000000000000000 0000000000000000 0000000000000102 0000000000000000 0000000000000000 0000000000000000 \
        0000000000000000 1d987ebc  07 016b 0168 03726f77";
        assert_eq!(hex, expected.replace(' ', ""));
    })
}

#[test]
fn compressed_batches_are_smaller_and_read_back() {
    simulate(0, 1, async |world| {
        let engine = open(&world, &SimDisk::default()).await.unwrap();
        let log = log(create(&engine, "t", TopicConfig::default()).await.unwrap(), 0);
        for (number, compression) in [Compression::Lz4, Compression::Zstd].into_iter().enumerate() {
            let mut batch = BatchBuilder::with_capacity(0);
            batch.push(Record { row: &(number as u32).to_be_bytes().repeat(5000), ..Record::default() });
            let entry = batch.finish(compression, 0);
            assert!(entry.header.compression == compression && entry.header.body_bytes < 500, "{:?}", entry.header);
            produce_to(&engine, target(log), entry).await.unwrap();
        }
        assert_eq!(numbers(&engine, log).await.unwrap(), [0, 1]);
    })
}

#[test]
fn seeks_find_the_first_row_with_an_index_that_is_live_stored_or_rebuilt() {
    simulate(0, 1, async |world| {
        let disk = SimDisk::default();
        let mut engine = open(&world, &disk).await.unwrap();
        let log = log(create(&engine, "t", TopicConfig::default()).await.unwrap(), 0);
        // Thirty rows share each time, across index points and segments.
        let process = world.running(1).unwrap().process;
        for number in 0..300 {
            process.skew.store(i64::from(number / 30 + 1) * 10 - world.executor.now(), Ordering::Relaxed);
            produce_to(&engine, Target { segment_bytes: 40_000, ..target(log) }, batch(number, 400)).await.unwrap();
        }
        for index in ["live", "stored", "rebuilt"] {
            let view = view(&engine, log).await.unwrap();
            for time in (0..=110).rev() {
                assert_eq!(
                    view.local_offset_at(time).await.unwrap(),
                    ((time - 1).max(0) / 10 * 30) as Offset,
                    "{index}, time {time}"
                );
            }
            for offset in 0..300 {
                assert_eq!(view.read(offset..300, 1).unwrap().batches[0].header.first_offset, offset, "{index}");
            }
            engine.close().await.unwrap();
            let indexes: Vec<_> =
                files_of(&disk, log).into_iter().filter(|path| path.extension().unwrap() == "index").collect();
            assert_eq!(indexes.len(), 4);
            if index == "stored" {
                indexes.iter().for_each(|path| disk.remove(path).unwrap());
            }
            engine = open(&world, &disk).await.unwrap();
        }
    })
}

#[test]
fn retention_takes_whole_segments_after_their_readers_and_offsets_go_on() {
    simulate(0, 1, async |world| {
        let disk = SimDisk::default();
        let engine = open(&world, &disk).await.unwrap();
        let config =
            TopicConfig { retention: Some(10 * SECOND), retention_bytes: Some(6000), ..TopicConfig::default() };
        let log = log(create(&engine, "t", config).await.unwrap(), 0);
        for number in 0..5 {
            produce(&engine, log, number, 3000).await.unwrap();
        }
        let reader = view(&engine, log).await.unwrap();
        engine.upkeep().await.unwrap();
        assert_eq!(numbers(&engine, log).await.unwrap(), [3, 4]);
        for number in [5, 6, 3, 4] {
            produce(&engine, log, number, 3000).await.unwrap();
        }
        engine.upkeep().await.unwrap();
        assert_eq!(rows(&reader).await.unwrap().len(), 5);
        assert_eq!(files_of(&disk, log).len(), 5 + 2, "a reader keeps only the files that it can read");
        drop(reader);

        world.running(1).unwrap().process.skew.store(3600 * SECOND, Ordering::Relaxed);
        engine.upkeep().await.unwrap();
        assert_eq!(numbers(&engine, log).await.unwrap(), [3, 4], "a jump of the wall clock expired rows");
        assert_eq!(files_of(&disk, log).len(), 2);

        world.sleep(10 * SECOND).await;
        engine.upkeep().await.unwrap();
        let engine = open(&world, &disk.reboot(0)).await.unwrap();
        assert_eq!(produce(&engine, log, 5, 40).await.unwrap(), 9);
        assert_eq!(numbers(&engine, log).await.unwrap(), [5]);
    })
}

#[test]
fn an_open_transaction_is_seen_only_by_itself_and_outlives_retention() {
    simulate(0, 1, async |world| {
        let disk = SimDisk::default();
        let engine = open(&world, &disk).await.unwrap();
        let log = log(
            create(&engine, "t", TopicConfig { retention: Some(SECOND), ..TopicConfig::default() }).await.unwrap(),
            0,
        );
        let mut txn = begin(&engine).await;
        send(&mut txn, log, 0, 3000).await.unwrap();
        produce(&engine, log, 1, 3000).await.unwrap();
        world.sleep(5 * SECOND).await;
        engine.upkeep().await.unwrap();
        let (others, own) = (
            view(&engine, log).await.unwrap(),
            engine.snapshot(&[log], Reader { own: Some(&txn), ..READER }).await.unwrap().views.remove(0),
        );
        assert_eq!((rows(&others).await.unwrap(), others.stable_offset), (vec![(1, 1)], 0));
        assert_eq!((rows(&own).await.unwrap(), own.stable_offset), (vec![(0, 0), (1, 1)], 2));
        txn.commit().await.unwrap();
        assert_eq!(numbers(&engine, log).await.unwrap(), [0, 1]);
        assert_eq!(rows(&others).await.unwrap(), [(1, 1)], "a view must not change");
    })
}

#[test]
fn the_engines_own_logs_are_trimmed_and_still_recover() {
    simulate(0, 1, async |world| {
        let disk = SimDisk::default();
        let engine = open(&world, &disk).await.unwrap();
        for number in 0..40 {
            create(&engine, &format!("t{number}"), TopicConfig::default()).await.unwrap();
        }
        // Long lists of undone batches make the decisions large.
        let log = log(TopicId(1), 0);
        for number in 0..30 {
            let mut txn = begin(&engine).await;
            send(&mut txn, log, number, 40).await.unwrap();
            (1_000_000..1_002_500).for_each(|undone| txn.undo(undone..undone + 1));
            txn.commit().await.unwrap();
        }
        world.sleep(SECOND).await;
        engine.upkeep().await.unwrap();
        let reports = millrace_engine::inspect::inspect(Arc::new(disk.clone()), directory()).unwrap().logs;
        for own in [LogId::RAFT, LogId::DECISIONS] {
            assert!(reports.iter().any(|log| log.id == own && log.state.start_offset > 0), "log {own} was not trimmed");
        }
        let reopened = open(&world, &disk.reboot(0)).await.unwrap();
        assert_eq!(reopened.metadata().topics, engine.metadata().topics);
        assert_eq!(numbers(&reopened, log).await.unwrap(), Vec::from_iter(0..30));
    })
}

#[test]
fn upkeep_writes_back_rows_that_skipped_their_flush() {
    for (has_upkeep, kept) in [(false, 1), (true, 20)] {
        simulate(0, 1, async |world| {
            let disk = SimDisk::default();
            let engine = open(&world, &disk).await.unwrap();
            let topic = create(&engine, "t", TopicConfig { partitions: 4, ..TopicConfig::default() }).await.unwrap();
            let logs = [0, 1, 2, 3].map(|partition| log(topic, partition));
            for log in logs {
                for number in 0..20 {
                    // The first is flushed, so that the file's name is durable.
                    let target = Target { fsync: number == 0, segment_bytes: 64 << 20, ..target(log) };
                    produce_to(&engine, target, batch(number, LARGE)).await.unwrap();
                }
            }
            if has_upkeep {
                engine.upkeep().await.unwrap();
            }
            let reopened = open(&world, &disk.reboot(0)).await.unwrap();
            for log in logs {
                assert_eq!(numbers(&reopened, log).await.unwrap(), Vec::from_iter(0..kept));
            }
        })
    }
}
