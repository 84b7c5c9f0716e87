"""Times Twinset beside its Python peers, on the same cores, models and inputs, and checks that they agree.

usage: cargo build --release --bins --examples
       python bench/speed CATALOG... [--only embedding,photos,...] [--avx2] [--device cuda]
needs: torch sentence-transformers scikit-learn pandas pillow onnxruntime onnxscript splink

Titles come from the largest catalog; descriptions and photos from the first that has them.
It ends with an error if a part fails or any answers disagree. A missed target is only marked.
"""

import argparse
import os
import tempfile
import traceback
from pathlib import Path

AVX2 = {
    "TWINSET_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}
PARTS = "embedding,photos,start,change,contrastive,scoring,tuning,study,workers,scale,reading,"
PARTS += "clusters,cluster-peers,precision,pairs,million,encoder-tuning,mining,size-fit,graphs,large-graphs,examples"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("catalogs", nargs="+", type=Path)
    parser.add_argument("--only", default=PARTS, help=PARTS)
    parser.add_argument("--build", type=Path, default=Path(os.environ.get("CARGO_TARGET_DIR", "target"), "release"))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--avx2", action="store_true", help="keep both sides from using AVX-512")
    parser.add_argument("--size", type=float, default=1.0, help="multiplies the number of rows")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--keep", type=Path, help="a folder for the studies' stores and results")
    parser.add_argument("--pairs", nargs="*", type=Path, default=[], help="folders in DeepMatcher's layout")
    parser.add_argument("--text-models", default="sentence-transformers/LaBSE,sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--image-models", default="facebook/dinov2-small")
    parser.add_argument("--cross-encoder", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    args = parser.parse_args()
    # The libraries read these as they load.
    os.environ.update(AVX2 if args.avx2 else {}, HF_HUB_DISABLE_PROGRESS_BARS="1", HF_HUB_DISABLE_TELEMETRY="1")
    if args.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""

    import encoders
    import matching
    import reading
    import small_studies
    import steps
    from harness import Bench

    import studies

    parts = encoders.PARTS | steps.PARTS | studies.PARTS | matching.PARTS | reading.PARTS | small_studies.PARTS
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args, Path(scratch))
        for part in args.only.split(","):
            # Time on a GPU is short, so one part's failure must not cost the others their turn.
            try:
                parts[part](bench)
            except Exception:
                traceback.print_exc()
                bench.failures.append(part)
    if bench.failures:
        raise SystemExit(f"failed: {', '.join(bench.failures)}")


if __name__ == "__main__":
    main()
