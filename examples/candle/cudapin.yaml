version: 1
for: [candle]
