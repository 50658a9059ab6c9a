from dagster_gapfit.cli import main

main()
