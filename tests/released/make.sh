#!/usr/bin/env bash
# Writes tests/released/VERSION: a store that holds one study for each kind of saved model. Run it once for each release
# that changes a format, and never again for an earlier one.
#
#   tests/released/make.sh target/release/twinset
set -euo pipefail
twinset=$(realpath "$1") repository=$(realpath "$(dirname "$0")/../..")
target="$repository/tests/released/$("$twinset" --version | cut -d' ' -f2)"
cd "$(mktemp -d)"
cp -r "$repository"/data/{example,size-fit,graphs} "$repository/models/tests/fixtures/bert" .
printf '%s\n' "text_model = '../bert'" "leave_out = ['image']" "seeds = 1" "group_sizes = [5]" "custom_splits = false" \
    "export_embeddings = false" "methods = ['projection', 'attention']" "sampling = { test_groups = 40, tuning_groups = 40 }" \
    "projection = { hidden = 8, output = 8 }" "attention = { hidden = 8, output = 8 }" "pairs.hidden = 8" > example/study.toml
printf '%s\n' "methods = ['history']" "seeds = 1" "history.trees = 5" > size-fit/study.toml
printf '%s\n' "methods = ['plain']" "seeds = 1" "network = { hidden = 32, layers = 1, subtrees = false }" > graphs/study.toml

"$twinset" run example
"$twinset" train example --out shop.model
"$twinset" dedupe example/items.csv --model shop.model --out clusters.csv
"$twinset" run size-fit --study size-fit
# The last study alone keeps its tasks, so that the store stays small.
"$twinset" gc --older-than 0s
"$twinset" run graphs --study graphs
rm -r .twinset/{epochs,pulses,notes}
mkdir "$target"
cp example/study.toml "$target/example.toml"
cp -r .twinset "$target/store"
