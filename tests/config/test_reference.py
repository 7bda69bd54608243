from docs import generate


def test_the_configuration_page_is_up_to_date():
    assert generate.PAGE.read_text() == generate.page(), "run python docs/generate.py"
    assert generate.TERMS.read_text() == generate.terms_page(), "run python docs/generate.py"
