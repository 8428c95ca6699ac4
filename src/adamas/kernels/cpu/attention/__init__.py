"""Attention on a CPU, a block of queries and a block of keys at a time, so that the scores stay in cache.

Scores are kept transposed, as (key, query), with the queries along the vectors. So a softmax needs no sum
across lanes, a key's mask or bias is one number for a whole line, and no depth wastes a lane. `blocks` has
what the `forward` and `backward` kernels share. `few_queries` is the forward pass for queries that would not
fill a vector. All three read their `operands` alike, and `lowering` chooses how threads divide their work.
"""
