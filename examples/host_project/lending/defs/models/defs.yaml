type: dagster_gapfit.GapfitComponent
attributes:
  studies:
    - default_risk.yaml
    - name: loan_size
      source: {asset: warehouse/loans}
      formula: loan_amount ~ income + age
      variants: {chained: {m: 5}}
