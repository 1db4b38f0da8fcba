def pytest_addoption(parser):
    parser.addoption(
        "--whole-corpus",
        action="store_true",
        help="emulate all of TVM's GPU schedules, not a sixth",
    )
