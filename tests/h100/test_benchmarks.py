from h100.dry_runs import QUICKLY, dry_run


def test_the_benchmarks_steps_compile(tmp_path):
    report = dry_run(
        tmp_path,
        """
        import workloads
        for name, make in vars(workloads).items():
            if name.endswith(("_train", "_decode")):
                loss = make(torch_xla.device())()
                torch_xla.sync()
                print("compiled", name)
        """,
        XLA_FLAGS=QUICKLY,
    )
    assert report["output"].count("compiled") == 8
    assert (report["ending"], report["host_ops"]) == ("the script ended", {})
