#include "analyzer/report/html/parts.hpp"

namespace mcscope::analyzer::html {

const std::string_view kStyleSheet = R"css(
:root {
  color-scheme: light dark;
  --page: #fff; --panel: #f6f8fa; --ink: #1f2328; --soft: #59636e; --rule: #d8dee4;
  --error: #c62828; --warning: #9a6700; --good: #1a7f37; --info: #0b62c4;
  --error-tint: #fdecec; --warning-tint: #fff5d6; --good-tint: #e6f6ea;
  --member: #b9d6f5; --unknown: #b4bac1; --paused: #8250df; --duplicated: #e69f00;
}
@media screen and (prefers-color-scheme: dark) {
  :root {
    --page: #12161c; --panel: #1b212a; --ink: #e6edf3; --soft: #9aa4b0; --rule: #333c47;
    --error: #ff7b72; --warning: #e3b341; --good: #56d364; --info: #58a6ff;
    --error-tint: #3a1d1f; --warning-tint: #352b12; --good-tint: #15301e;
    --member: #24456b; --unknown: #58616b; --paused: #bc8cff;
  }
}
body { margin: 0 auto; max-width: 68rem; padding: 1.5rem; background: var(--page); color: var(--ink);
       font: 15px/1.5 system-ui, sans-serif; overflow-wrap: break-word; print-color-adjust: exact; }
h1 { font-size: 1.3rem; margin: .2rem 0; }
h2 { font-size: 1.15rem; margin: 2rem 0 .6rem; padding-bottom: .2rem; border-bottom: 1px solid var(--rule); }
h3 { font-size: 1rem; margin: .3rem 0; }
p, ul { margin: .4rem 0; }
a { color: var(--info); }
nav { margin-top: .7rem; }
nav a, .legend span { margin-right: 1.1rem; display: inline-block; }
code { font: .88em ui-monospace, monospace; }
small { display: block; color: var(--soft); }
.note, .legend, summary, footer { color: var(--soft); font-size: .88rem; }
footer { margin-top: 2rem; }
summary { cursor: pointer; }
.error, .faults { --tone: var(--error); --tint: var(--error-tint); }
.warning, .inconclusive { --tone: var(--warning); --tint: var(--warning-tint); }
.good, .healthy { --tone: var(--good); --tint: var(--good-tint); }
.info, .partial { --tone: var(--info); --tint: var(--panel); }
header, article { border-left: 5px solid var(--tone); border-radius: 4px; padding: .7rem 1rem; }
header { background: var(--tint); }
article { background: var(--panel); margin: .8rem 0; break-inside: avoid; }
.badge { color: var(--tone); font-weight: 700; text-transform: uppercase; font-size: .8rem; letter-spacing: .04em; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .7rem; text-align: left; vertical-align: top; border-bottom: 1px solid var(--rule); }
th { color: var(--soft); font-weight: 600; vertical-align: bottom; }
.count { text-align: right; }
.matrix td { background: var(--tint, none); border: 2px solid var(--page); }
.matrix td.count { white-space: nowrap; }
figure { margin: 1rem 0; break-inside: avoid; }
figcaption { font-weight: 600; }
svg { width: 100%; }
svg text { fill: var(--soft); font-size: 12px; }
.received { --paint: var(--info); }
.member { --paint: var(--member); }
.missing, .limit { --paint: var(--error); }
.duplicated { --paint: var(--duplicated); }
.unknown { --paint: var(--unknown); }
.paused { --paint: var(--paused); }
rect { fill: var(--paint); }
.grid { stroke: var(--rule); fill: none; }
.line { stroke: var(--paint); stroke-width: 2; fill: none; }
.limit { stroke-dasharray: 6 4; stroke-width: 1; }
.legend i { display: inline-block; width: .8em; height: .8em; margin-right: .35em; background: var(--paint); }
)css";

}  // namespace mcscope::analyzer::html
