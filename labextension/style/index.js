import "./budget.css";
import "./panel.css";
import "./run.css";
