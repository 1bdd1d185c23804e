# For recommend, from sessions, baskets or users' histories. docs/performance.md has the figures.
# Where items age, add a half_life: about 15m for news, and some weeks for a shop.
objective: next-item
# The score weighs each item by its count, so rare items do no harm.
min_count: 1
# Chosen, with the objective's defaults, on the validation splits of three public logs.
vector_size: 200
