import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import org.apache.spark.api.java.function.MapPartitionsFunction;
import org.apache.spark.sql.Column;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Encoder;
import org.apache.spark.sql.Encoders;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.functions;
import org.tensorflow.Result;
import org.tensorflow.SavedModelBundle;
import org.tensorflow.SessionFunction;
import org.tensorflow.Tensor;
import org.tensorflow.ndarray.Shape;
import org.tensorflow.proto.ConfigProto;
import org.tensorflow.types.TFloat32;
import scala.Tuple2;

/** Spark on the JVM, with TensorFlow Java in a batched mapPartitions, for a model with one float input. */
public final class TensorFlowJob {
  private static SessionFunction loaded;

  public static void main(String[] arguments) throws Exception {
    JsonNode job = new ObjectMapper().readTree(arguments[0]);
    SparkSession spark = SparkSession.builder().getOrCreate();
    List<Double> seconds = new ArrayList<>();
    for (JsonNode setting : job.get("settings")) {
      long started = System.nanoTime();
      run(spark, job, setting);
      seconds.add((System.nanoTime() - started) / 1e9);
    }
    System.out.println("\nseconds: " + seconds);
    spark.stop();
  }

  private static void run(SparkSession spark, JsonNode job, JsonNode setting) {
    String key = job.get("key").asText();
    String input = job.get("inputs").fieldNames().next();
    List<Column> columns = new ArrayList<>();
    job.get("inputs").get(input).forEach(name -> columns.add(functions.col(name.asText())));
    Column values = columns.size() == 1 ? columns.get(0) : functions.array(columns.toArray(Column[]::new));
    // A primitive array, so that no value is boxed.
    Encoder<Tuple2<Long, float[]>> pairs = Encoders.tuple(Encoders.LONG(), spark.implicits().newFloatArrayEncoder());
    Scoring scoring = new Scoring(
        job.get("model").asText(), input, job.get("output").asText(),
        setting.get("batch").asInt(), setting.get("threads").asInt());
    Dataset<Row> scores = spark.read().parquet(job.get("source").asText())
        .select(functions.col(key), values.cast("array<float>"))
        .as(pairs)
        .mapPartitions(scoring, pairs)
        .toDF(key, "scores");
    Column score = job.get("width").asInt() == 1 ? scores.col("scores").getItem(0) : scores.col("scores");
    scores.select(scores.col(key), score.alias(scoring.output()))
        .write().mode("overwrite").parquet(job.get("target").asText());
  }

  /** One model for all the executor's tasks, each of which runs its calls on its own thread. */
  private static synchronized SessionFunction load(String model, int threads) {
    if (loaded == null) {
      ConfigProto config =
          ConfigProto.newBuilder().setIntraOpParallelismThreads(threads).setInterOpParallelismThreads(-1).build();
      loaded = SavedModelBundle.loader(model).withTags("serve").withConfigProto(config).load()
          .function("serving_default");
    }
    return loaded;
  }

  private record Scoring(String model, String input, String output, int batch, int threads)
      implements MapPartitionsFunction<Tuple2<Long, float[]>, Tuple2<Long, float[]>> {

    @Override
    public Iterator<Tuple2<Long, float[]>> call(Iterator<Tuple2<Long, float[]>> rows) {
      SessionFunction function = load(model, threads);
      Shape rowShape = function.signature().getInputs().get(input).shape.tail();
      int width = (int) rowShape.size();
      long[] keys = new long[batch];
      float[] features = new float[batch * width];

      return new Iterator<>() {
        private float[] scores;
        private int count;
        private int position;

        @Override
        public boolean hasNext() {
          return position < count || rows.hasNext();
        }

        @Override
        public Tuple2<Long, float[]> next() {
          if (position == count) {
            scoreBatch();
          }
          int size = scores.length / count;
          int row = position++;
          return new Tuple2<>(keys[row], Arrays.copyOfRange(scores, row * size, (row + 1) * size));
        }

        private void scoreBatch() {
          for (count = position = 0; count < batch && rows.hasNext(); count++) {
            Tuple2<Long, float[]> row = rows.next();
            keys[count] = row._1();
            System.arraycopy(row._2(), 0, features, count * width, width);
          }
          try (TFloat32 fed = TFloat32.tensorOf(rowShape.prepend(count))) {
            // The raw buffers take one bulk copy each way.
            fed.asRawTensor().data().asFloats().write(features, 0, count * width);
            try (Result result = function.call(Map.<String, Tensor>of(input, fed))) {
              Tensor answer = result.get(output).orElseThrow();
              scores = new float[(int) answer.size()];
              answer.asRawTensor().data().asFloats().read(scores);
            }
          }
        }
      };
    }
  }
}
