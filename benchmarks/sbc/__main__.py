from benchmarks.sbc.suite import main

main(None)
