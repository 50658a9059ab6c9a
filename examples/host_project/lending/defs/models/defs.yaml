type: dagster_gapfit.GapfitComponent
attributes:
  studies:
    - default_risk.yaml
    - name: loan_size
      source: {asset: warehouse/loans}
      segments: home
      formula: loan_amount ~ income + age
      variants: {chained: {m: 5}}
      store: ../../../out/gapfit
  translation:
    - owners: [team:risk]
      tags: {study: "{{ study.name }}"}
    - stages: [scores]
      io_manager_key: io_manager
