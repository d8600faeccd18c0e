# Strict mode, for readers who need a symbol's trades whole or not at all. Ticks wait until their
# second has ended. One violation then holds the symbol, with all of its ticks in that second.
dataset: strict_trades
version: 1.0.0
owners: {source: feed-team, rules: quant-data}
schema: ../../schemas/trade.avsc

on_violation: hold
slice: 1s

symbol: [market, symbol]
time: ts
ingest_time: recv_ts

fields:
  market: {one_of: [spot, usdm, cm]}
  symbol: {pattern: '[A-Z0-9_]{1,20}'}
  price:  {above: 0, unit: USD}
  size:   {above: 0}
  side:   {one_of: [buy, sell], nullable: true}

dedup: {key: [market, symbol, trade_id], window: 10m}

rules:
  on_grid: {grid: price, step: 0.01}
  spike:   {jump: price, max: 5%}
  no_gaps: {sequence: trade_id, action: hold}
  sided:   {null_rate: side, max: 10%, over: slice}   # judged before any tick of the slice is released
