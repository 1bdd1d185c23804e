# Kaji and Kobayashi 2017, "Incremental Skip-gram Model with Negative Sampling", Table 1.
# They score word plus context vectors by 3CosMul: `raysgns evaluate --table sum`.
# Their rate of 0.1 is for AdaGrad with one sum an element, and does not carry over to one sum a row.
# The random start and the offset of scores are not theirs: paper-start.yaml has those.
incremental: true
batch_tokens: 4000000  # rows are shuffled within a mini-batch, and a longer one mixes more topics
schedule: constant
learning_rate: 0.6
shared_windows: 3
initial_norm: 2.5
vector_size: 400
negative: 10
sample: 1.0e-5
window: 10
ns_exponent: 0.75
