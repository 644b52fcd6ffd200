//! Each target on the inputs that were kept, and on a few random ones.

use std::fs;
use std::path::Path;

use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};

fn replay(name: &str, target: fn(&[u8])) {
    let kept = Path::new(env!("CARGO_MANIFEST_DIR")).join("kept").join(name);
    for entry in fs::read_dir(kept).into_iter().flatten() {
        let path = entry.unwrap().path();
        println!("{}", path.display());
        target(&fs::read(path).unwrap());
    }
    let is_soak = std::env::var_os("HUYGENS_SOAK").is_some_and(|value| value == "1");
    for seed in 0..if is_soak { 200 } else { 3 } {
        let mut data = [0; 2048];
        ChaCha8Rng::seed_from_u64(seed).fill_bytes(&mut data);
        println!("seed {seed}");
        target(&data);
    }
}

macro_rules! replay {
    ($($target:ident),*) => {$(
        #[test]
        fn $target() {
            replay(stringify!($target), crate::$target);
        }
    )*};
}

replay!(agent, descriptors, events, log, model, packets, responses, vfio_user);
