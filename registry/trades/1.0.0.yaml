# Trades from a crypto exchange. A bad tick goes to quarantine, and a bad feed holds its symbol.
dataset: trades
version: 1.0.0
owners: {source: feed-team, rules: quant-data}   # paged for structure, and for values
schema: ../../schemas/trade.avsc

symbol: [market, symbol]   # BTCUSDT is one instrument on spot and another on usdm
time: ts
ingest_time: recv_ts       # so a recording is judged as it was received, however old it is

# Every field is also not null and finite, unless it says otherwise.
fields:
  market: {one_of: [spot, usdm, cm]}
  symbol: {pattern: '[A-Z0-9_]{1,20}'}
  price:  {above: 0, unit: USD}
  size:   {above: 0}
  side:   {one_of: [buy, sell], nullable: true}

dedup: {key: [market, symbol, trade_id], window: 10m}

rules:
  on_grid: {grid: price, step: 0.01}
  fresh:   {freshness: 5s}
  spike:   {jump: price, max: 5%}    # from the median of the last 11; a lasting move of over 40% holds
  no_gaps: {sequence: trade_id}      # alerts, and rejects nothing
  alive:   {silence: 60s, per: partition}   # alerts when the whole feed has stopped
  volume:  {rows: {max: 200000}, over: 1m}  # holds a symbol that floods
