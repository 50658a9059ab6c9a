name: default_risk
source: {asset: warehouse/loans, partitions: window}
periods: {column: opened, every: month, start: 2026-01-01, window: 12}
key: loan_id
formula: default ~ income + credit_score + debt_to_income + home
family: binomial
variants: [informative, mean]
schedule: "0 3 1 * *"
score: {asset: warehouse/applications}
score_sensor: true
store: ../../../out/gapfit
