from motorcade.server import Scenario
from motorcade.server.studies.routes_plans import compare_planners


def test_a_plan_uses_a_moving_site_at_the_planned_time(tmp_path):
    (tmp_path / "trace.csv").write_text("t,id,x,y\n0,a,0,0\n100,a,2000,0\n")
    (tmp_path / "moving.csv").write_text("name,time,x,y\nu,0,0,0\nu,100,2000,0\n")
    (tmp_path / "midway.csv").write_text("x,y\n1000,0\n")
    (tmp_path / "start.csv").write_text("x,y\n0,0\n")

    def score_plan(name):
        overrides = [f"mobility.trace={tmp_path / 'trace.csv'}", f"sites.uav.file={tmp_path / name}.csv"]
        overrides += ["mobility.start_s=50", "sites.rsu.count=0", "services.classify.share=1"]
        scores = compare_planners(Scenario.load(None, overrides), ["mdp"], [0])["mdp"]
        return {key: str(values) for key, values in scores.items() if not key.startswith("plan")}

    assert score_plan("moving") == score_plan("midway") != score_plan("start")
