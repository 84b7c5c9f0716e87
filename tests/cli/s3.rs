//! What is particular to a store on S3.

use crate::{
    rig::{Rig, fail, model, succeed, walk},
    stores::{Kind, TestStore},
};

#[test]
#[ignore = "needs MinIO"]
fn large_artifacts_arrive_whole_through_a_bounded_cache() {
    let mut rig = Rig::new();
    let _store = TestStore::start(Kind::Minio, &mut rig);
    // 200,000 vectors of 24 floats are three parts, and 19 MB.
    rig.write(
        "table.csv",
        (0..200_000).fold(String::from("title\n"), |table, row| table + &format!("item {}\n", row % 977)),
    );
    let embed = |flags: &str, cache_size: &str| {
        let mut command = rig.command(&format!("embed table.csv --column title --out out.npy {flags} --model"));
        succeed(command.arg(model("bert")).env("TWINSET_NODE_CACHE_SIZE", cache_size));
        std::fs::read(rig.path("out.npy")).unwrap()
    };
    let cached = || walk(&rig.path("node-cache")).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>();
    let expected = embed("--store local", "1GB");
    assert_eq!(cached(), 0);
    for (size, megabytes) in [("10MB", 6), ("20MB", 19)] {
        assert!(embed("", size) == expected);
        assert_eq!(cached() / 1_000_000, megabytes);
    }
    walk(&rig.path("node-cache")).iter().for_each(|file| std::fs::write(file, "damaged").unwrap());
    assert!(embed("", "20MB") == expected);
}

#[test]
#[ignore = "needs MinIO"]
fn a_wrong_bucket_or_key_is_named() {
    let mut rig = Rig::new();
    let _store = TestStore::start(Kind::Minio, &mut rig);
    assert!(fail(&mut rig.command("run catalog --store s3://nowhere")).contains("NoSuchBucket"));
    assert!(fail(rig.command("run catalog").env("AWS_SECRET_ACCESS_KEY", "wrong")).contains("SignatureDoesNotMatch"));
}
