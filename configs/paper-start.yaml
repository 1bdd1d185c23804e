# incremental-paper.yaml with the start and the score that word2vec and the paper use:
# context rows begin at zero, and a pair's score is the plain dot product. One pass learns less this way.
initial_norm: 0
score_offset: 0
incremental: true
schedule: constant
learning_rate: 1.0
shared_windows: 3
vector_size: 400
negative: 10
sample: 1.0e-5
window: 10
ns_exponent: 0.75
