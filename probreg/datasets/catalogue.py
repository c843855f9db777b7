"""What each bundled data set holds, and whom it comes from."""

from dataclasses import dataclass

from probreg.support.formatting import for_stdout


@dataclass(frozen=True)
class Description:
    """A data set's columns, source and licence. Print it to read it."""

    title: str
    columns: dict[str, str]
    source: str
    licence: str
    index: str | None = None
    dates: tuple[str, ...] = ()

    @property
    def credit(self) -> str:
        return f"Data: {self.source} Licence: {self.licence}."

    def __repr__(self) -> str:
        width = max(map(len, self.columns))
        columns = [f"  {name:<{width}}  {meaning}" for name, meaning in self.columns.items()]
        credit = [f"Source: {self.source}", f"Licence: {self.licence}"]
        return for_stdout("\n".join([self.title, "", *columns, "", *credit]))


CATALOGUE = {
    "ames": Description(
        title="Sales of 2,930 homes in Ames, Iowa, 2006 to 2010",
        columns={
            "price": "sale price, US dollars",
            "living_area": "living area above ground, square feet",
            "lot_area": "lot size, square feet",
            "bedrooms": "bedrooms above ground",
            "year_built": "year of construction",
            "central_air": "central air conditioning, Y or N",
        },
        source="De Cock (2011), Journal of Statistics Education 19(3). "
        "Six columns of `ames` in the R package modeldata, renamed.",
        licence="MIT",
    ),
    "birthwt": Description(
        title="189 births at Baystate Medical Center, Springfield, Massachusetts, in 1986",
        columns={
            "low": "1 if the baby weighed less than 2.5 kg",
            "age": "mother's age, years",
            "weight": "mother's weight at her last menstrual period, pounds",
            "smoke": "1 if she smoked during pregnancy",
            "premature": "her previous premature labours",
            "hypertension": "1 if she has a history of hypertension",
            "irritability": "1 if she had uterine irritability",
        },
        source="Hosmer and Lemeshow (1989), Applied Logistic Regression. "
        "Seven columns of `birthwt` in the R package MASS, four of them renamed.",
        licence="GPL-3.0-only",
    ),
    "diabetes": Description(
        title="Progression of diabetes in 442 patients, in the original units",
        columns={
            "age": "age, years",
            "sex": "sex, coded 1 and 2",
            "bmi": "body mass index",
            "bp": "average blood pressure",
            "s1": "total serum cholesterol",
            "s2": "low-density lipoproteins",
            "s3": "high-density lipoproteins",
            "s4": "total cholesterol over high-density lipoproteins",
            "s5": "possibly the log of serum triglycerides",
            "s6": "blood sugar",
            "target": "disease progression one year later",
        },
        source="Efron, Hastie, Johnstone and Tibshirani (2004), Least Angle Regression, "
        "Annals of Statistics. `load_diabetes(scaled=False)` in scikit-learn.",
        licence="BSD-3-Clause",
    ),
    "electricity": Description(
        title="Electricity demand and temperature in Victoria, Australia, on each day of 2014",
        columns={
            "date": "the day",
            "demand": "the day's operational demand: half-hourly readings in GW, summed",
            "temperature": "maximum temperature in Melbourne, °C",
            "workday": "1 on work days, otherwise 0",
        },
        source="Australian Energy Market Operator and Australian Bureau of Meteorology. "
        "`elecdaily` in the R package fpp2, with dates added and names in lower case.",
        licence="GPL-3.0-only",
        dates=("date",),
    ),
    "galton": Description(
        title="Heights of 898 adult children and their parents, England, 1880s",
        columns={
            "family": "family label",
            "father": "father's height, inches",
            "mother": "mother's height, inches",
            "sex": "child's sex, F or M",
            "height": "child's height as an adult, inches",
            "nkids": "adult children in the family",
        },
        source="Francis Galton's records, transcribed by Hanley (2004), The American "
        "Statistician 58(3). `Galton` in the R package mosaicData.",
        licence="GPL-2.0-or-later",
    ),
    "kidiq": Description(
        title="Test scores of 434 children, with their mothers' schooling and IQ",
        columns={
            "kid_score": "child's cognitive test score",
            "mom_hs": "1 if the mother finished high school, otherwise 0",
            "mom_iq": "mother's IQ",
            "mom_age": "mother's age, years",
        },
        source="National Longitudinal Survey of Youth, in Gelman and Hill (2007), Data Analysis "
        "Using Regression and Multilevel/Hierarchical Models. `kidiq` in the R package rstanarm.",
        licence="GPL-3.0-or-later",
    ),
    "mtcars": Description(
        title="Fuel use, design and performance of 32 cars of 1973 and 1974, indexed by name",
        columns={
            "mpg": "miles per US gallon",
            "cyl": "cylinders",
            "disp": "displacement, cubic inches",
            "hp": "gross horsepower",
            "drat": "rear axle ratio",
            "wt": "weight, 1,000 lb",
            "qsec": "quarter-mile time, seconds",
            "vs": "engine: 0 V-shaped, 1 straight",
            "am": "transmission: 0 automatic, 1 manual",
            "gear": "forward gears",
            "carb": "carburettors",
        },
        source="Motor Trend (1974), in Henderson and Velleman (1981), Biometrics 37. "
        "`mtcars` in R's datasets package.",
        licence="GPL-2.0-or-later",
        index="car",
    ),
    "quine": Description(
        title="Absences in one school year of 146 children in Walgett, New South Wales",
        columns={
            "Eth": "ethnic background: A Aboriginal, N not",
            "Sex": "F or M",
            "Age": "age group: F0 primary, or forms F1, F2 and F3",
            "Lrn": "learner status: AL average, SL slow",
            "Days": "days absent from school",
        },
        source="S. Quine, quoted in Aitkin (1978), Journal of the Royal Statistical Society A 141. "
        "`quine` in the R package MASS.",
        licence="GPL-3.0-only",
    ),
    "sleepstudy": Description(
        title="Reaction times of 18 people on each of 10 days of a study of restricted sleep",
        columns={
            "Reaction": "average reaction time, ms",
            "Days": "day of the study; sleep was held to 3 hours a night after day 2",
            "Subject": "the person's number",
        },
        source="Belenky and others (2003), Journal of Sleep Research 12. "
        "`sleepstudy` in the R package lme4.",
        licence="GPL-2.0-or-later",
    ),
    "stackloss": Description(
        title="21 days of a plant that oxidises ammonia to nitric acid",
        columns={
            "Air.Flow": "rate of operation of the plant",
            "Water.Temp": "cooling water's inlet temperature",
            "Acid.Conc.": "acid concentration, per 1,000, minus 500",
            "stack.loss": "ammonia lost, per 1,000",
        },
        source="Brownlee (1965), Statistical Theory and Methodology in Science and Engineering. "
        "`stackloss` in R's datasets package.",
        licence="GPL-2.0-or-later",
    ),
    "toothgrowth": Description(
        title="An experiment on vitamin C and tooth growth in 60 guinea pigs",
        columns={
            "len": "length of the odontoblasts, the cells that grow the teeth",
            "supp": "how the vitamin was given: OJ orange juice, VC ascorbic acid",
            "dose": "vitamin C, mg a day",
        },
        source="Crampton (1947), The Journal of Nutrition 33(5), in Bliss (1952), The Statistics "
        "of Bioassay. `ToothGrowth` in R's datasets package.",
        licence="GPL-2.0-or-later",
    ),
}
