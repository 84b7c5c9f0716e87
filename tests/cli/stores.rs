//! A test's store, in a folder or on a real MinIO, and ways to harm it.

use std::{
    fs,
    net::TcpStream,
    path::PathBuf,
    process::{Command, Stdio},
};

use object_store::{ObjectStore, ObjectStoreExt, aws::AmazonS3Builder, local::LocalFileSystem, prefix::PrefixStore};

use crate::rig::{Process, Rig, S3_PASSWORD, S3_USER, fail, succeed, wait_until};

pub const ON_S3: &str = "s3://bucket/some/prefix";

/// Declares a test for each kind of store, from a function that takes the kind.
#[macro_export]
macro_rules! on_both_stores {
    ($(#[$folder:meta])* $name:ident) => {
        mod $name {
            #[test]
            $(#[$folder])*
            fn in_a_folder() {
                super::$name($crate::stores::Kind::Folder);
            }

            #[test]
            #[ignore = "needs MinIO"]
            fn on_minio() {
                super::$name($crate::stores::Kind::Minio);
            }
        }
    };
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Folder,
    Minio,
}

/// Everything that it holds lies below the rig's folder `disk`.
pub struct TestStore {
    kind: Kind,
    server: Option<Process>,
}

impl TestStore {
    /// From here on, the rig's commands use this store.
    pub fn start(kind: Kind, rig: &mut Rig) -> Self {
        fs::create_dir_all(rig.path("disk/bucket")).unwrap();
        rig.store = Some(if kind == Kind::Minio { ON_S3 } else { "disk/store" }.into());
        Self { kind, server: (kind == Kind::Minio).then(|| start_minio(rig)) }
    }

    /// Kills the server, or moves the folder as an unmounting would.
    pub fn while_away(&mut self, rig: &Rig, meanwhile: impl FnOnce()) {
        if self.server.take().is_some() {
            meanwhile();
            self.server = Some(start_minio(rig));
        } else {
            fs::rename(rig.path("disk"), rig.path("away")).unwrap();
            meanwhile();
            assert!(!rig.path("disk").exists(), "something wrote where the store had been");
            fs::rename(rig.path("away"), rig.path("disk")).unwrap();
        }
    }

    fn with_objects<T>(&self, rig: &Rig, act: impl AsyncFnOnce(&dyn ObjectStore) -> T) -> T {
        let objects: Box<dyn ObjectStore> = match self.kind {
            Kind::Folder => {
                Box::new(PrefixStore::new(LocalFileSystem::new_with_prefix(rig.path("disk")).unwrap(), "store"))
            }
            Kind::Minio => {
                let server =
                    AmazonS3Builder::new().with_endpoint(format!("http://{}", rig.free_address)).with_allow_http(true);
                let bucket =
                    server.with_access_key_id(S3_USER).with_secret_access_key(S3_PASSWORD).with_bucket_name("bucket");
                Box::new(PrefixStore::new(bucket.build().unwrap(), "some/prefix"))
            }
        };
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(act(&objects))
    }

    pub fn count(&self, rig: &Rig, prefix: &str) -> usize {
        self.with_objects(rig, async |objects| {
            objects.list_with_delimiter(Some(&prefix.into())).await.unwrap().objects.len()
        })
    }

    pub fn cut_in_half(&self, rig: &Rig, artifact: &serde_json::Value) {
        let key = format!("blobs/{}", artifact["digest"].as_str().unwrap()).into();
        self.with_objects(rig, async |objects| {
            let bytes = objects.get(&key).await.unwrap().bytes().await.unwrap();
            objects.put(&key, bytes.slice(..bytes.len() / 2).into()).await.unwrap();
        });
    }
}

/// `MINIO` names the program, if it is not on the path.
fn start_minio(rig: &Rig) -> Process {
    let mut command = Command::new(std::env::var("MINIO").unwrap_or("minio".into()));
    command
        .args(["server", "--address", &rig.free_address.to_string(), "--certs-dir"])
        .arg(rig.path("certs"))
        .arg(rig.path("disk"));
    command.envs([("MINIO_ROOT_USER", S3_USER), ("MINIO_ROOT_PASSWORD", S3_PASSWORD)]);
    command.envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")));
    let server = Process(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("MinIO is not installed"));
    wait_until("MinIO listens", || TcpStream::connect(rig.free_address).is_ok());
    wait_until("MinIO answers", || {
        fail(&mut rig.command("status --store s3://bucket/none")).contains("there is no store")
    });
    server
}

/// A small file system at the rig's `disk`, which a test can fill. Mounting it needs root.
pub struct SmallDisk(PathBuf);

impl SmallDisk {
    pub fn mount(rig: &Rig) -> Self {
        fs::create_dir(rig.path("disk")).unwrap();
        succeed(Command::new("mount").args(["-t", "tmpfs", "-o", "size=64m", "tmpfs"]).arg(rig.path("disk")));
        Self(rig.path("disk"))
    }

    /// MinIO empties its trash now and then, so the disk is filled again and again.
    pub fn keep_full_until(&self, what: &str, condition: impl Fn() -> bool) {
        let mut filler = fs::File::create(self.0.join(".filler")).unwrap();
        wait_until(what, || {
            let error = std::io::copy(&mut std::io::repeat(1), &mut filler).unwrap_err();
            assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
            condition()
        });
        filler.set_len(0).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).status().ok();
    }
}
