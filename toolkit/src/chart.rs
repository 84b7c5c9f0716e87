//! Line and bar charts as SVG.

use std::ops::Range;

use plotters::{coord::types::RangedCoordf64, prelude::*};

use crate::{Error, Result};

/// Okabe and Ito's palette, which survives colour blindness, after a grey for baselines.
const PALETTE: [RGBColor; 8] = [
    RGBColor(140, 140, 140),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
const SIZE: (u32, u32) = (560, 380);
const FONT: &str = "sans-serif";

#[derive(Default)]
pub struct Series {
    /// An unnamed series has no entry in the legend, and is drawn faintly.
    pub name: String,
    pub colour: usize,
    pub points: Vec<(f64, f64)>,
    /// The low and the high end of an error bar for each point, or none.
    pub spans: Vec<(f64, f64)>,
}

pub enum Axis {
    /// Lines over a range.
    Continuous(Range<f64>),
    /// Lines over whole numbers.
    Whole(Range<i64>),
    /// Bars; a point's `x` is the index of its category.
    Categories(Vec<String>),
}

pub struct Chart {
    pub title: String,
    pub x_label: &'static str,
    pub y_label: &'static str,
    pub x: Axis,
    pub y: Range<f64>,
    pub series: Vec<Series>,
}

type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;
type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

impl Chart {
    pub fn svg(&self) -> Result<String> {
        let mut svg = String::new();
        self.draw(SVGBackend::with_string(&mut svg, SIZE)).map_err(Error::output("a chart"))?;
        Ok(svg)
    }

    fn draw(&self, backend: SVGBackend) -> Drawn {
        let root = backend.into_drawing_area();
        root.fill(&WHITE)?;
        root.draw(&Text::new(&*self.title, (14, 10), (FONT, 19)))?;
        let mut left = 14;
        for series in self.series.iter().filter(|series| !series.name.is_empty()) {
            root.draw(&Rectangle::new([(left, 39), (left + 11, 50)], colour(series).filled()))?;
            root.draw(&Text::new(&*series.name, (left + 16, 39), (FONT, 15)))?;
            left += 34 + 7 * series.name.chars().count() as i32;
        }
        let (range, labels) = match &self.x {
            Axis::Continuous(range) => (range.clone(), 6),
            Axis::Whole(range) => (range.start as f64 - 0.3..range.end as f64 + 0.3, 12),
            Axis::Categories(names) => (-0.5..names.len() as f64 - 0.5, names.len() + 1),
        };
        let label = |x: &f64| match &self.x {
            Axis::Continuous(_) => format!("{x:.1}"),
            _ if (x - x.round()).abs() > 1e-6 => String::new(),
            Axis::Whole(_) => format!("{}", x.round() as i64),
            Axis::Categories(names) => names
                .get(x.round() as usize)
                .map_or_else(String::new, |name| name.chars().filter(|letter| !letter.is_control()).take(12).collect()),
        };
        let mut builder = ChartBuilder::on(&root);
        let mut plot = builder
            .margin(14)
            .margin_top(66)
            .x_label_area_size(44)
            .y_label_area_size(52)
            .build_cartesian_2d(range, self.y.clone())?;
        let mut mesh = plot.configure_mesh();
        mesh.disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(RGBColor(228, 228, 228))
            .set_all_tick_mark_size(4)
            .label_style((FONT, 15));
        mesh.x_labels(labels).x_label_formatter(&label).y_labels(6).x_desc(self.x_label).y_desc(self.y_label).draw()?;
        self.series.iter().enumerate().try_for_each(|(at, series)| self.draw_series(&mut plot, at, series))?;
        root.present()
    }

    fn draw_series(&self, plot: &mut Plot, at: usize, series: &Series) -> Drawn {
        let (mut points, mut ink) = (series.points.clone(), colour(series));
        let place = at as f64 + 0.5 - self.series.len() as f64 / 2.0;
        if let Axis::Categories(names) = &self.x {
            let width = 0.8f64.min(0.15 * (names.len() * self.series.len()) as f64) / self.series.len() as f64;
            points.iter_mut().for_each(|(x, _)| *x += place * width);
            plot.draw_series(
                points.iter().map(|(x, y)| {
                    Rectangle::new([(x - width / 2.0, self.y.start), (x + width / 2.0, *y)], ink.filled())
                }),
            )?;
            ink = BLACK;
        } else if series.name.is_empty() {
            plot.draw_series(LineSeries::new(points.clone(), ink.mix(0.3)))?;
        } else {
            // Series with error bars stand a little apart, so that none hides another.
            let shift = if series.spans.is_empty() { 0.0 } else { 0.06 * place };
            points.iter_mut().for_each(|(x, _)| *x += shift);
            let dot = if points.len() <= 12 { 3 } else { 0 };
            plot.draw_series([PathElement::new(points.clone(), ink.stroke_width(2))])?;
            plot.draw_series(points.iter().filter(|_| dot > 0).map(|point| Circle::new(*point, dot, ink.filled())))?;
        }
        plot.draw_series(
            points
                .iter()
                .zip(&series.spans)
                .map(|((x, _), (low, high))| PathElement::new([(*x, *low), (*x, *high)], ink)),
        )?;
        Ok(())
    }
}

fn colour(series: &Series) -> RGBColor {
    PALETTE[series.colour % PALETTE.len()]
}
