from tests.calibration.suite import main

main(None)
