# For recommend, from sessions, baskets or users' histories. docs/performance.md has the figures.
# The score weighs each item by its count, so rare items do no harm, and popular ones need no subsampling.
min_count: 1
sample: 0
# Chosen on the validation splits of three public logs.
vector_size: 200
learning_rate: 1
epochs: 10
window: 5
backward_weight: 0.5
negative: 10
shared_windows: 2
ns_exponent: 0.5
