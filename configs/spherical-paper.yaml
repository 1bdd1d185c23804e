# Meng et al. 2019, "Spherical Text Embedding": the authors' settings, with both hinges alike.
objective: spherical
vector_size: 100
window: 10
negative: 2
epochs: 10
learning_rate: 0.04
schedule: linear
margin: 0.15
document_margin: 0.15
document_weight: 1
