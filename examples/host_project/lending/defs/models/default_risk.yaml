name: default_risk
source: {asset: warehouse/loans}
key: loan_id
formula: default ~ income + credit_score + debt_to_income + home
family: binomial
variants: [informative]
schedule: {cron: "0 3 1 * *", timezone: Europe/London}
sensor: true
score: {asset: warehouse/applications}
