from farmfed.common.typos import look_alikes


def test_typos_are_pointed_out_and_different_names_are_not():
    typos = [("grasshoper", "grasshopper"), ("leaf blight", "leaf bilght"), ("saudável", "saudavel")]
    typos += [("leafspot", "leaf spot"), ("maize/healthy", "healthy")]
    different = ["early blight", "late blight", "potato/rot", "tomato/rot", "stage 1", "stage 2", "type a", "type b"]
    assert look_alikes([*(name for pair in typos for name in pair), *different]) == typos
