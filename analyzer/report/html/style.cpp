#include "analyzer/report/html/parts.hpp"

namespace mcscope::analyzer::html {

const std::string_view kStyleSheet = R"css(
:root {
  color-scheme: light dark;
  --page: #fff; --panel: #f6f8fa; --ink: #1f2328; --soft: #59636e; --rule: #d8dee4;
  --error: #c62828; --warning: #9a6700; --good: #1a7f37; --info: #0b62c4;
  --error-tint: #fdecec; --warning-tint: #fff5d6; --good-tint: #e6f6ea;
  --member: #b9d6f5; --unknown: #b4bac1; --paused: #8250df; --duplicated: #e69f00;
  --whole: #c5e5cd; --link: #7d8791;
}
@media screen and (prefers-color-scheme: dark) {
  :root {
    --page: #12161c; --panel: #1b212a; --ink: #e6edf3; --soft: #9aa4b0; --rule: #333c47;
    --error: #ff7b72; --warning: #e3b341; --good: #56d364; --info: #58a6ff;
    --error-tint: #3a1d1f; --warning-tint: #352b12; --good-tint: #15301e;
    --member: #24456b; --unknown: #58616b; --paused: #bc8cff; --whole: #1f4a2e;
  }
}
body { margin: 0 auto; max-width: 82rem; padding: .5rem 1.5rem 1.5rem; background: var(--page); color: var(--ink);
       font: 15px/1.5 system-ui, sans-serif; overflow-wrap: break-word; print-color-adjust: exact; }
h1 { font-size: 1.15rem; line-height: 1.35; margin: 0; flex: 1 1 20rem; }
h2 { font-size: 1.15rem; margin: 1.6rem 0 .4rem; }
section:nth-child(-n+2) h2 { margin: .6rem 0 .2rem; }
.findings details details { margin-left: 1rem; }
p, ul { margin: .4rem 0; }
a { color: var(--info); }
nav { margin-bottom: .4rem; font-size: .88rem; }
nav a, .legend span { margin-right: 1.1rem; display: inline-block; }
code { font: .88em ui-monospace, monospace; }
small { display: block; color: var(--soft); }
.note, .legend, footer { color: var(--soft); font-size: .88rem; }
footer { margin-top: 2rem; }
summary { cursor: pointer; }
.error, .faults { --tone: var(--error); --tint: var(--error-tint); }
.warning, .inconclusive { --tone: var(--warning); --tint: var(--warning-tint); }
.good, .healthy { --tone: var(--good); --tint: var(--good-tint); }
.info { --tone: var(--info); --tint: var(--panel); }
.partial { --tone: var(--soft); --tint: var(--panel); }
.unchecked { --tone: var(--soft); --tint: repeating-linear-gradient(135deg, var(--panel) 0 5px, var(--rule) 5px 6px); }
header, article { border-left: 5px solid var(--tone); border-radius: 4px; padding: .3rem .8rem; }
header { background: var(--tint); display: flex; flex-wrap: wrap; align-items: baseline; gap: 0 .8rem; }
header .note { margin: 0 0 0 auto; }
.coverage { display: flex; flex-wrap: wrap; align-items: start; gap: .4rem; margin-top: .4rem; font-size: .88rem; }
.coverage details { padding: .1rem .6rem; border: 1px solid var(--tone); border-radius: 4px; max-width: 30rem; }
.coverage .unchecked { border-style: dashed; }
.coverage b { color: var(--tone); }
article { background: var(--panel); margin: .3rem 0; break-inside: avoid; }
article > details > :not(summary) { margin-left: 1rem; }
.number { display: inline-block; min-width: 1.35em; padding: 0 .15em; box-sizing: border-box; border-radius: 1em;
          background: var(--tone); color: var(--page); font: 700 .85rem/1.35 system-ui, sans-serif;
          text-align: center; text-decoration: none; }
.badge { color: var(--tone); font-weight: 700; text-transform: uppercase; font-size: .8rem; letter-spacing: .04em; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .7rem; text-align: left; vertical-align: top; border-bottom: 1px solid var(--rule); }
th { color: var(--soft); font-weight: 600; vertical-align: bottom; }
.count { text-align: right; }
.matrix td { background: var(--tint, none); border: 2px solid var(--page); }
.matrix td.count { white-space: nowrap; }
.matrix tr > :first-child { position: sticky; left: 0; background: var(--page); white-space: nowrap; }
.matrix thead { position: sticky; top: 0; z-index: 1; background: var(--page); }
@media screen { .tall { max-height: 85vh; } }
.matrix th { max-width: 20rem; }
.matrix th div { white-space: nowrap; overflow: hidden; text-overflow: ellipsis; }
.matrix th details { font-weight: 400; }
figure { margin: .2rem 0 1rem; break-inside: avoid; }
figcaption { font-weight: 600; }
figure > svg { width: 100%; max-width: 68rem; }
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

/* A branch is a row: its link, its node, and a column of the branches below it or its band of the heat map. */
figcaption .note { font-weight: 400; margin-left: .6rem; }
.tree { --heat: max(14rem, min(100vw - 4.2rem, 82rem) - 28.8rem - var(--depth) * 11.8rem); width: fit-content;
        min-width: 100%; font-size: .85rem; line-height: 1.25; }
.branch { display: flex; align-items: center; position: relative; }
.below { flex: 1; }
.below > .branch::before { content: ""; position: absolute; top: 0; bottom: 0; border-left: 1px solid var(--link); }
.below > .branch:first-child::before { top: 50%; }
.below > .branch:last-child::before { bottom: 50%; }
.link { flex: none; width: 4.2rem; height: 0; position: relative; border-top: 1px dashed var(--link); }
.link.cabled { border-top-style: solid; }
.link.failed { border-top-width: 3px; border-top-color: var(--error); }
.link.apart { border: none; }
.link small { position: absolute; left: .25rem; bottom: .2rem; white-space: nowrap; }
.link.failed small { bottom: .6rem; color: var(--error); font-weight: 600; }
.link span { position: absolute; right: .3rem; top: -.65rem; white-space: nowrap; }
.leaf > .link { flex: 1 0 4.2rem; }
.node { flex: none; box-sizing: border-box; width: 7.1rem; padding: .1rem .4rem; margin: 1px 0;
        border: 1px solid var(--link); border-radius: 5px; background: var(--panel); overflow-wrap: anywhere; }
.stem { flex: none; width: .5rem; border-top: 1px solid var(--link); }
.node.inferred { border-style: dashed; background: none; }
.leaf > .node { width: 16.5rem; margin-right: .5rem; border-color: var(--tone); background: var(--tint); }
.node > b:last-of-type { display: block; }
.node.unchecked { background: var(--panel); }
.node > small, .leaf > .node > b, .leaf > .node summary { overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
.node > small { clear: both; }
.node .number { float: right; margin-left: 2px; }
.node ul, .matrix ul { max-height: 14rem; overflow: auto; margin: .2rem 0; padding: 0; list-style: none; }
.node li small { display: inline; }
.heat, .ruler { flex: none; width: var(--heat); position: relative; }
.heat { align-self: stretch; margin: 1px 0; }
.heat svg { position: absolute; width: 100%; height: 100%; }
.heat path { fill: var(--paint); shape-rendering: crispEdges; }
/* The ground is that of unknown, which is all that is not painted over. */
.heat, .legend .heat-3 { background: repeating-linear-gradient(135deg, var(--panel) 0 3px, var(--link) 3px 4.5px); }
.heat-0 { --paint: var(--panel); }
.heat-1 { --paint: var(--rule); }
.heat-2 { --paint: var(--whole); }
.heat-4 { --paint: var(--paused); }
.heat-5 { --paint: var(--duplicated); }
.heat-6 { --paint: color-mix(in srgb, var(--error) 55%, var(--page)); }
.heat-7 { --paint: color-mix(in srgb, var(--error) 78%, var(--page)); }
.heat-8 { --paint: var(--error); }
.ruler { height: 1.1rem; margin-left: auto; color: var(--soft); font-size: .78rem; }
.ruler span { position: absolute; padding-left: 3px; border-left: 1px solid var(--link); white-space: nowrap; }
.ruler span:first-child { right: 100%; padding-right: .6rem; border: none; }
)css";

}  // namespace mcscope::analyzer::html
